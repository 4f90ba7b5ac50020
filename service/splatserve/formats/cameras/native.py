"""Our camera JSON: the fields of the `Camera` message, as protobuf's JSON mapping spells them."""

import dataclasses
import difflib
from contextlib import suppress
from typing import Any

import numpy as np

from splatserve.formats.cameras.views import CameraFile, SavedView
from splatserve.scene.camera import Camera
from splatserve.scene.errors import InvalidArgumentError, quoted, within
from splatserve.scene.lens import Lens

_FIELDS = tuple(field.name for field in dataclasses.fields(Camera))
_LENS_PREFIX = "LENS_"
_LONGEST_COMPARED = 80  # comparing is quadratic


def _lower_camel_case(field: str) -> str:
    first, *others = field.split("_")
    return first + "".join(word.capitalize() for word in others)


_FIELD_BY_KEY = {key: field for field in _FIELDS for key in (field, _lower_camel_case(field))}


def read(document: object, ignore_distortion: bool) -> CameraFile:
    """One camera, or a list of them."""
    if isinstance(document, list):
        cameras = []
        for index, entry in enumerate(document):
            with within(f"[{index}]"):
                cameras.append(_to_camera(entry))
    else:
        cameras = [_to_camera(document)]
    if ignore_distortion:
        cameras = [dataclasses.replace(camera, distortion=()) for camera in cameras]
    return CameraFile([SavedView("", camera) for camera in cameras])


def camera_to_json(camera: Camera) -> dict[str, Any]:
    """The fields that are set, ready for `json.dump`; the matrix is 16 numbers, row by row."""
    lens = None if camera.lens is Lens.PINHOLE else _LENS_PREFIX + camera.lens.name
    return {
        field: np.ravel(value).tolist() if np.ndim(value) else value
        for field, value in (vars(camera) | {"lens": lens}).items()
        if value not in (None, ())
    }


def _to_camera(document: object) -> Camera:
    if not isinstance(document, dict):
        raise InvalidArgumentError(
            'must be a JSON object, such as {"eye": [0, 0, -3], "target": [0, 0, 0]}'
        )
    values: dict[str, Any] = {}
    for key, value in document.items():
        field = _field_named(key)
        if field in values:
            raise InvalidArgumentError("is given in both spellings; keep one", field)
        if value not in (None, [], "LENS_UNSPECIFIED"):  # how protobuf may print an unset field
            values[field] = _lens(value) if field == "lens" else _unquoted(value)
    for given, needed in (("width", "height"), ("height", "width")):
        if given in values and needed not in values:
            raise InvalidArgumentError(f"must be given along with {given}", needed)
    return Camera(**values)


def _lens(value: object) -> object:
    return value.upper().removeprefix(_LENS_PREFIX).lower() if isinstance(value, str) else value


def _unquoted(value: object, depth: int = 2) -> object:
    """Protobuf's JSON allows a number in quotes."""
    if isinstance(value, list) and depth:
        return [_unquoted(each, depth - 1) for each in value]
    if isinstance(value, str):
        with suppress(ValueError):
            return float(value)
    return value


def _field_named(key: str) -> str:
    if key in _FIELD_BY_KEY:
        return _FIELD_BY_KEY[key]
    if key.lower().replace("_", "") in ("cameratoworld", "c2w"):
        hint = "give its inverse as 'world_to_camera'"
    elif close := (
        [field for field in _FIELDS if len(key) > 2 and field.startswith(key.lower())]
        or difflib.get_close_matches(key[:_LONGEST_COMPARED].lower(), _FIELDS, n=1)
    ):
        hint = f"did you mean {quoted(close[0])}?"
    else:
        hint = f"the keys are {', '.join(_FIELDS)}"
    raise InvalidArgumentError(f"unknown key {quoted(key)}; {hint}")
