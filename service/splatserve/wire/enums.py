"""Enum numbers to and from the members of scene types."""

from collections.abc import Mapping
from typing import TypeVar

from splatserve.scene.errors import InvalidArgumentError

_Member = TypeVar("_Member")


def read_enum(number: int, numbers: Mapping[_Member, int], field: str) -> _Member:
    """Protobuf lets any number through, such as one from a newer version of the contract."""
    for member, known in numbers.items():
        if known == number:
            return member
    choices = ", ".join(f"{known} ({member})" for member, known in numbers.items())
    raise InvalidArgumentError(f"must be one of {choices}, not {number}", field)
