"""The messages of RenderBatch."""

from collections.abc import Iterable

from google.rpc import code_pb2, error_details_pb2, status_pb2  # type: ignore[import-untyped]

from splatserve.scene import limits
from splatserve.scene.camera import Camera
from splatserve.scene.errors import (
    InvalidArgumentError,
    LimitExceededError,
    SplatserveError,
    within,
)
from splatserve.scene.frame import Frame
from splatserve.scene.occluder import Occluder
from splatserve.scene.request import FrameRequest, Output, RenderOptions, Scene, Shot
from splatserve.scene.values import number
from splatserve.v1 import frame_pb2
from splatserve.v1 import render_service_pb2 as pb2
from splatserve.wire.errors import read_status
from splatserve.wire.frame import (
    fill_frame,
    read_frame,
    read_occluder,
    write_occluder,
    write_output,
)
from splatserve.wire.render_service import read_shared_fields
from splatserve.wire.scene import check_count, read_camera, write_camera, write_options, write_scene


def read_batch_request(message: pb2.RenderBatchRequest) -> list[FrameRequest | SplatserveError]:
    """For each camera, its request or what is wrong with it. Other faults are raised."""
    scene, output, options = read_shared_fields(message)
    time_seconds = number(message.time_seconds, "time_seconds")
    if not message.cameras:
        raise InvalidArgumentError("must hold at least one camera", "cameras")
    check_count(len(message.cameras), limits.MAX_BATCH_CAMERAS, "cameras")
    if message.occluders and len(message.occluders) != len(message.cameras):
        raise InvalidArgumentError(
            f"must be one for each of the {len(message.cameras)} cameras, "
            f"not {len(message.occluders)}",
            "occluders",
        )
    items: list[FrameRequest | SplatserveError] = []
    pixels = 0
    for index in range(len(message.cameras)):
        try:
            shot = _read_shot(message, index, time_seconds)
            items.append(FrameRequest(scene, shot, output, options))
        except SplatserveError as error:
            items.append(in_batch(error, index))
        else:
            pixels += shot.camera.width * shot.camera.height
    if pixels > limits.MAX_PIXELS:  # all frames travel in one message
        raise LimitExceededError(
            f"have {pixels:,} pixels together, over the limit of {limits.MAX_PIXELS:,}; "
            "split the batch",
            "cameras",
        )
    return items


def in_batch(error: SplatserveError, index: int) -> SplatserveError:
    """Renames a field of a single frame's request to that of a batch's item."""
    head, dot, rest = error.field.partition(".")
    if head in ("camera", "occluder"):
        return type(error)(error.message, f"{head}s[{index}]{dot}{rest}")
    return error


def write_batch_request(
    scene: Scene,
    cameras: Iterable[Camera],
    time_seconds: float,
    output: Output,
    options: RenderOptions,
    occluders: Iterable[Occluder | None] = (),
) -> pb2.RenderBatchRequest:
    return pb2.RenderBatchRequest(
        scene=write_scene(scene),
        cameras=map(write_camera, cameras),
        time_seconds=number(time_seconds, "time_seconds"),
        output=write_output(output),
        options=write_options(options),
        occluders=[write_occluder(each) or frame_pb2.Occluder() for each in occluders],
    )


def read_batch_response(message: pb2.RenderBatchResponse) -> list[Frame | SplatserveError]:
    return [
        read_frame(item.frame) if item.HasField("frame") else _read_error(item.error)
        for item in message.items
    ]


def write_batch_response(results: Iterable[Frame | SplatserveError]) -> pb2.RenderBatchResponse:
    response = pb2.RenderBatchResponse()
    for result in results:
        if isinstance(result, Frame):
            fill_frame(response.items.add().frame, result)
        else:
            response.items.add(error=_write_error(result))
    return response


def _read_shot(message: pb2.RenderBatchRequest, index: int, time_seconds: float) -> Shot:
    with within("camera"):
        camera = read_camera(message.cameras[index])
    if not (message.occluders and message.occluders[index].ListFields()):
        return Shot(camera, time_seconds)
    with within("occluder"):
        occluder = read_occluder(message.occluders[index])
    return Shot(camera, time_seconds, occluder)


def _read_error(message: pb2.BatchError) -> SplatserveError:
    status = status_pb2.Status(code=message.code, message=message.message)
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=message.reason))
    error = read_status(status)
    error.field = message.field
    return error


def _write_error(error: SplatserveError) -> pb2.BatchError:
    return pb2.BatchError(
        code=code_pb2.Code.Value(error.status),
        reason=error.reason,
        message=error.message,
        field=error.field,
    )
