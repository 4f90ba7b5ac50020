"""The messages of render_service.proto, but for batches and live streams."""

import dataclasses
from collections.abc import Iterable

from splatserve.scene import limits
from splatserve.scene.errors import InvalidArgumentError, within
from splatserve.scene.frame import Frame
from splatserve.scene.info import ServerInfo
from splatserve.scene.request import FrameRequest, Output, RenderOptions, Scene, Shot
from splatserve.v1 import render_service_pb2 as pb2
from splatserve.wire.frame import (
    fill_frame,
    read_occluder,
    read_output,
    write_occluder,
    write_output,
)
from splatserve.wire.scene import (
    check_count,
    read_camera,
    read_options,
    read_scene,
    write_camera,
    write_options,
    write_scene,
)


def read_frame_request(message: pb2.RenderFrameRequest) -> FrameRequest:
    scene, output, options = read_shared_fields(message)
    return FrameRequest(scene, _read_shot(message), output, options)


def write_frame_request(request: FrameRequest) -> pb2.RenderFrameRequest:
    return pb2.RenderFrameRequest(
        scene=write_scene(request.scene),
        camera=write_camera(request.shot.camera),
        time_seconds=request.shot.time_seconds,
        output=write_output(request.output),
        options=write_options(request.options),
        occluder=write_occluder(request.shot.occluder),
    )


def write_frame_response(frame: Frame) -> pb2.RenderFrameResponse:
    response = pb2.RenderFrameResponse()
    fill_frame(response.frame, frame)
    return response


def read_sequence_request(message: pb2.RenderSequenceRequest) -> list[FrameRequest]:
    """A request per shot. All are checked now, so a bad one is refused before any is rendered."""
    scene, output, options = read_shared_fields(message)
    if not message.shots:
        raise InvalidArgumentError("must hold at least one shot", "shots")
    check_count(len(message.shots), limits.MAX_SHOTS, "shots")
    requests = []
    for index, shot in enumerate(message.shots):
        with within(f"shots[{index}]"):
            requests.append(FrameRequest(scene, _read_shot(shot), output, options))
    return requests


def write_sequence_request(
    scene: Scene, shots: Iterable[Shot], output: Output, options: RenderOptions
) -> pb2.RenderSequenceRequest:
    return pb2.RenderSequenceRequest(
        scene=write_scene(scene),
        shots=map(_write_shot, shots),
        output=write_output(output),
        options=write_options(options),
    )


def write_sequence_response(frame: Frame, index: int) -> pb2.RenderSequenceResponse:
    response = pb2.RenderSequenceResponse(index=index)
    fill_frame(response.frame, frame)
    return response


def read_server_info(message: pb2.GetServerInfoResponse) -> ServerInfo:
    return ServerInfo(
        version=message.version,
        backend=message.backend,
        backend_reason=message.backend_reason,
        device=message.device,
        inference_provider=message.inference_provider,
        inference_uploads=message.inference_uploads,
        warnings=tuple(message.warnings),
    )


def write_server_info(info: ServerInfo) -> pb2.GetServerInfoResponse:
    return pb2.GetServerInfoResponse(**dataclasses.asdict(info))


def _read_shot(message: pb2.Shot | pb2.RenderFrameRequest) -> Shot:
    with within("camera"):
        camera = read_camera(message.camera)
    if not message.HasField("occluder"):
        return Shot(camera, message.time_seconds)
    with within("occluder"):
        occluder = read_occluder(message.occluder)
    return Shot(camera, message.time_seconds, occluder)


def _write_shot(shot: Shot) -> pb2.Shot:
    return pb2.Shot(
        camera=write_camera(shot.camera),
        time_seconds=shot.time_seconds,
        occluder=write_occluder(shot.occluder),
    )


def read_shared_fields(
    message: pb2.RenderFrameRequest | pb2.RenderSequenceRequest | pb2.RenderBatchRequest,
) -> tuple[Scene, Output, RenderOptions]:
    with within("scene"):
        scene = read_scene(message.scene)
    with within("output"):
        output = read_output(message.output)
    with within("options"):
        options = read_options(message.options)
    return scene, output, options
