"""JSON from a splat file, read so that a missing or mistyped entry is named by its path."""

import json
import math
from dataclasses import dataclass

from splatserve.scene.errors import InvalidArgumentError, ModelError, quoted
from splatserve.scene.values import Float64s, number_array, whole

_LONGEST_PATH = 120


@dataclass(frozen=True)
class Json:
    """A value and the path to it. A fault is an `InvalidArgumentError` with that path."""

    value: object
    path: str = ""

    def __contains__(self, key: str) -> bool:
        return self.get(key).value is not None

    def __getitem__(self, key: str) -> "Json":
        entry = self.get(key)
        if entry.value is None:
            raise entry.fault("is missing")
        return entry

    def get(self, key: str, default: object = None) -> "Json":
        """An entry of an object. Null counts as absent."""
        value = self._object().get(key)
        return self._child(default if value is None else value, f".{key}" if self.path else key)

    def names(self) -> list[str]:
        return list(self._object())

    def entries(self, count: int | None = None) -> list["Json"]:
        values = self._list()
        if count not in (None, len(values)):
            raise self.fault(f"must be a list of {count}, not of {len(values)}")
        return [self._child(value, f"[{index}]") for index, value in enumerate(values)]

    def at(self, index: "Json") -> "Json":
        """The entry of this list that another value points to."""
        values, position = self._list(), index.whole()
        if position >= len(values):
            raise index.fault(f"is {position}, but {self.path} has {len(values)} entries")
        return self._child(values[position], f"[{position}]")

    def whole(self, highest: float = math.inf) -> int:
        return whole(self.value, self.path, 0, highest)

    def numbers(self, count: int) -> Float64s:
        return number_array(self.value, self.path, count)  # type: ignore[arg-type]

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.fault(f"must be text, not {quoted(self.value)}")
        return self.value

    def fault(self, message: str) -> InvalidArgumentError:
        return InvalidArgumentError(message, self.path)

    def _child(self, value: object, step: str) -> "Json":
        return Json(value, (self.path + step)[-_LONGEST_PATH:])

    def _object(self) -> dict[str, object]:
        if not isinstance(self.value, dict):
            raise self.fault(f"must be an object, not {quoted(self.value)}")
        return self.value

    def _list(self) -> list[object]:
        if not isinstance(self.value, list):
            raise self.fault(f"must be a list, not {quoted(self.value)}")
        return self.value


def parse_json(data: bytes, subject: str) -> Json:
    """`subject` starts the message of a failure, as in "its meta.json"."""
    try:
        value = json.loads(data)  # given bytes, it detects byte-order marks and UTF-16
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{subject} is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise ModelError(f"{subject} must hold a JSON object")
    return Json(value)
