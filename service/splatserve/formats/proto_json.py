"""Keys and numbers as protobuf's JSON mapping spells them, for camera and scene files."""

import difflib
from collections.abc import Mapping, Sequence
from contextlib import suppress

from splatserve.scene.errors import InvalidArgumentError, quoted

_LONGEST_COMPARED = 80  # comparing is quadratic


def field_named(key: str, fields: Sequence[str], hints: Mapping[str, str]) -> str:
    """The field that `key` spells, as it is or in lowerCamelCase.

    `hints` are for keys that are no misspelling, so that the closest match would mislead. They are
    looked up in lower case, without underscores.
    """
    for field in fields:
        first, *others = field.split("_")
        if key in (field, first + "".join(map(str.capitalize, others))):
            return field
    word = key[:_LONGEST_COMPARED].lower()
    close = [field for field in fields if len(word) > 2 and field.startswith(word)]
    close += difflib.get_close_matches(word, fields, n=1)
    hint = f"did you mean {quoted(close[0])}?" if close else f"the keys are {', '.join(fields)}"
    if word not in fields:
        hint = hints.get(word.replace("_", ""), hint)
    raise InvalidArgumentError(f"unknown key {quoted(key)}; {hint}")


def unquoted(value: object, depth: int = 2) -> object:
    """A number may be in quotes, and infinity must be."""
    if isinstance(value, list) and depth:
        return [unquoted(each, depth - 1) for each in value]
    if isinstance(value, str):
        with suppress(ValueError):
            return float(value)
    return value
