"""Our camera JSON: the fields of the `Camera` message, as protobuf's JSON mapping spells them."""

import dataclasses
from typing import Any

import numpy as np

from splatserve.formats.cameras.views import CameraFile, SavedView
from splatserve.formats.proto_json import field_named, unquoted
from splatserve.scene.camera import Camera
from splatserve.scene.errors import InvalidArgumentError, within
from splatserve.scene.lens import Lens

_FIELDS = tuple(field.name for field in dataclasses.fields(Camera))
_LENS_PREFIX = "LENS_"
_HINTS = dict.fromkeys(("cameratoworld", "c2w"), "give its inverse as 'world_to_camera'")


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
        field = field_named(key, _FIELDS, _HINTS)
        if field in values:
            raise InvalidArgumentError("is given in both spellings; keep one", field)
        if value not in (None, [], "LENS_UNSPECIFIED"):  # how protobuf may print an unset field
            values[field] = _lens(value) if field == "lens" else unquoted(value)
    for given, needed in (("width", "height"), ("height", "width")):
        if given in values and needed not in values:
            raise InvalidArgumentError(f"must be given along with {given}", needed)
    return Camera(**values)


def _lens(value: object) -> object:
    return value.upper().removeprefix(_LENS_PREFIX).lower() if isinstance(value, str) else value
