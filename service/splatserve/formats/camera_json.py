"""Camera JSON: the fields of the `Camera` message, as protobuf's JSON mapping spells them."""

import dataclasses
import difflib
import json
from pathlib import Path
from typing import Any

import numpy as np

from splatserve.scene.camera import Camera
from splatserve.scene.errors import InvalidArgumentError, quoted

_MAX_BYTES = 1 << 20
_FIELDS = tuple(field.name for field in dataclasses.fields(Camera))


def _lower_camel_case(field: str) -> str:
    first, *others = field.split("_")
    return first + "".join(word.capitalize() for word in others)


_FIELD_BY_KEY = {key: field for field in _FIELDS for key in (field, _lower_camel_case(field))}


def read_camera(path: Path) -> Camera:
    """Reads one camera. Any failure is an `InvalidArgumentError` that names the file."""
    try:
        return _to_camera(_load(path))
    except InvalidArgumentError as error:
        raise type(error)(f"camera file {quoted(path.name)}: {error}") from error


def camera_to_json(camera: Camera) -> dict[str, Any]:
    """The fields that are set, ready for `json.dump`; the matrix is 16 numbers, row by row."""
    return {
        field: np.ravel(value).tolist() if np.ndim(value) else value
        for field in _FIELDS
        if (value := getattr(camera, field)) is not None
    }


def _load(path: Path) -> object:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InvalidArgumentError(error.strerror or "cannot be read") from error
    if len(data) > _MAX_BYTES:
        raise InvalidArgumentError(f"is over {_MAX_BYTES:,} bytes, too large for one camera")
    try:
        return json.loads(data)  # given bytes, it detects byte-order marks and UTF-16
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"is not valid JSON: {error}") from error


def _to_camera(document: object) -> Camera:
    if not isinstance(document, dict):
        raise InvalidArgumentError(
            'must hold one JSON object, such as {"eye": [0, 0, -3], "target": [0, 0, 0]}'
        )
    values: dict[str, Any] = {}
    for key, value in document.items():
        field = _field_named(key)
        if field in values:
            raise InvalidArgumentError("is given in both spellings; keep one", field)
        if value not in (None, []):  # how protobuf may print a field that is not set
            values[field] = value
    for given, needed in (("width", "height"), ("height", "width")):
        if given in values and needed not in values:
            raise InvalidArgumentError(f"must be given along with {given}", needed)
    return Camera(**values)


def _field_named(key: str) -> str:
    if key in _FIELD_BY_KEY:
        return _FIELD_BY_KEY[key]
    if key.lower().replace("_", "") in ("cameratoworld", "c2w"):
        hint = "give its inverse as 'world_to_camera'"
    elif close := (
        [field for field in _FIELDS if len(key) > 2 and field.startswith(key.lower())]
        or difflib.get_close_matches(key.lower(), _FIELDS, n=1)
    ):
        hint = f"did you mean {quoted(close[0])}?"
    else:
        hint = f"the keys are {', '.join(_FIELDS)}"
    raise InvalidArgumentError(f"unknown key {quoted(key)}; {hint}")
