"""The messages of RenderLive."""

from collections.abc import Callable
from typing import Any

from splatserve.scene.errors import within
from splatserve.scene.frame import Frame
from splatserve.scene.live import LiveFrame, LiveUpdate
from splatserve.v1 import render_service_pb2 as pb2
from splatserve.wire.frame import (
    fill_frame,
    read_frame,
    read_occluder,
    read_output,
    write_occluder,
    write_output,
)
from splatserve.wire.scene import (
    read_camera,
    read_options,
    read_scene,
    write_camera,
    write_options,
    write_scene,
)

_Converters = dict[str, Callable[[Any], Any]]

# The other fields are plain numbers and flags, with the same names on both sides.
_READERS: _Converters = {
    "scene": read_scene,
    "camera": read_camera,
    "occluder": read_occluder,
    "output": read_output,
    "options": read_options,
}
_WRITERS: _Converters = {
    "scene": write_scene,
    "camera": write_camera,
    "occluder": write_occluder,
    "output": write_output,
    "options": write_options,
}


def read_live_request(message: pb2.RenderLiveRequest) -> tuple[LiveUpdate, int]:
    """The update, which is empty in a bare acknowledgement, and the count of frames taken."""
    changes = {field.name: value for field, value in message.ListFields()}
    acknowledged_frames = changes.pop("acknowledged_frames", 0)
    return LiveUpdate(**_converted(changes, _READERS)), acknowledged_frames


def write_live_request(update: LiveUpdate, acknowledged_frames: int = 0) -> pb2.RenderLiveRequest:
    changes = {field: value for field, value in vars(update).items() if value is not None}
    return pb2.RenderLiveRequest(
        **_converted(changes, _WRITERS), acknowledged_frames=acknowledged_frames
    )


def read_live_response(message: pb2.RenderLiveResponse) -> LiveFrame:
    return LiveFrame(**vars(read_frame(message.frame)), update_id=message.update_id)


def write_live_response(frame: Frame, update_id: int, index: int) -> pb2.RenderLiveResponse:
    response = pb2.RenderLiveResponse(update_id=update_id, index=index)
    fill_frame(response.frame, frame)
    return response


def _converted(changes: dict[str, Any], converters: _Converters) -> dict[str, Any]:
    converted = dict(changes)
    for field, convert in converters.items():
        if field in changes:
            with within(field):
                converted[field] = convert(changes[field])
    return converted
