"""The messages of frame.proto, and the responses that carry them."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from google.rpc import code_pb2, error_details_pb2, status_pb2  # type: ignore[import-untyped]
from numpy.typing import NDArray

from splatserve.scene.batch import FrameBatch
from splatserve.scene.errors import InvalidArgumentError, SplatserveError, within
from splatserve.scene.frame import (
    PIXEL_TYPES,
    Frame,
    FrameStats,
    Image,
    PixelFormat,
    raw_image,
    raw_pixels,
    with_received_data,
)
from splatserve.scene.info import ServerInfo
from splatserve.scene.live import LiveFrame
from splatserve.scene.occluder import Occluder
from splatserve.scene.request import AOV_NAMES, Encoding, Form, Output, aovs_of
from splatserve.v1 import frame_pb2
from splatserve.v1 import render_service_pb2 as pb2
from splatserve.wire.errors import read_status
from splatserve.wire.large_frames import payload
from splatserve.wire.scene import read_camera, read_enum, read_list, write_camera

_ENCODINGS = {
    Encoding.JPEG: frame_pb2.IMAGE_ENCODING_JPEG,
    Encoding.PNG: frame_pb2.IMAGE_ENCODING_PNG,
    Encoding.WEBP: frame_pb2.IMAGE_ENCODING_WEBP,
    Encoding.RAW: frame_pb2.IMAGE_ENCODING_RAW,
    Encoding.H264: frame_pb2.IMAGE_ENCODING_H264,
}
_PIXEL_FORMATS = {
    PixelFormat.RGB8: frame_pb2.PIXEL_FORMAT_RGB8,
    PixelFormat.RGBA8: frame_pb2.PIXEL_FORMAT_RGBA8,
    PixelFormat.GRAY16: frame_pb2.PIXEL_FORMAT_GRAY16,
    PixelFormat.RGB16: frame_pb2.PIXEL_FORMAT_RGB16,
    PixelFormat.GRAY32F: frame_pb2.PIXEL_FORMAT_GRAY32F,
    PixelFormat.RGB32F: frame_pb2.PIXEL_FORMAT_RGB32F,
}
_FORMS = {
    Form.RAW: frame_pb2.FORM_RAW,
    Form.PNG: frame_pb2.FORM_PNG,
    Form.PREVIEW: frame_pb2.FORM_PREVIEW,
}
_IMAGES = ("color", *AOV_NAMES)
_STATS = [field.name for field in dataclasses.fields(FrameStats)]


def read_output(message: frame_pb2.Output) -> Output:
    given = {field.name: value for field, value in message.ListFields()}
    if "encoding" in given:
        given["encoding"] = read_enum(message.encoding, _ENCODINGS, "encoding")
    if "depth_range" in given:
        given["depth_range"] = read_list(message.depth_range, "depth_range")
    for name in AOV_NAMES:
        if name in given:
            given[name] = read_enum(given[name], _FORMS, name)
    return Output(**given)


def write_output(output: Output) -> frame_pb2.Output:
    message = frame_pb2.Output(
        encoding=_ENCODINGS[output.encoding],
        quality=output.quality,
        color=output.color,
        transparent=output.transparent,
        depth_scale=output.depth_scale,
        depth_range=output.depth_range,
        postprocess=output.postprocess or "",
    )
    for name, form in aovs_of(output).items():
        setattr(message, name, _FORMS[form])
    return message


def read_frame(message: frame_pb2.Frame) -> Frame:
    images = {field.name: value for field, value in message.ListFields()}
    return Frame(
        images={name: _read_image(images[name]) for name in _IMAGES if name in images},
        camera=read_camera(message.camera),
        time_seconds=message.time_seconds,
        stats=FrameStats(**{name: getattr(message.stats, name) for name in _STATS}),
    )


def fill_frame(message: frame_pb2.Frame, frame: Frame) -> None:
    """Writes in place: nesting a finished message would copy the pixels once for each level."""
    for name, image in frame.images.items():
        _fill_image(getattr(message, name), image)
    message.camera.CopyFrom(write_camera(frame.camera))
    message.time_seconds = frame.time_seconds
    for name in _STATS:
        setattr(message.stats, name, getattr(frame.stats, name))


def read_occluder(message: frame_pb2.Occluder) -> Occluder:
    with within("depth"):
        depth = _read_raw_pixels(message.depth, PixelFormat.GRAY32F)
    with within("color"):
        has_color = message.HasField("color")
        color = _read_raw_pixels(message.color, PixelFormat.RGB8) if has_color else None
    with within("instance_ids"):
        has_ids = message.HasField("instance_ids")
        ids = _read_raw_pixels(message.instance_ids, PixelFormat.GRAY16) if has_ids else None
    return Occluder(depth, color, merge=message.merge, instance_ids=ids)


def write_occluder(occluder: Occluder | None) -> frame_pb2.Occluder | None:
    if occluder is None:
        return None
    message = frame_pb2.Occluder(merge=occluder.merge)
    _fill_image(message.depth, raw_image(occluder.depth))
    if occluder.color is not None:
        _fill_image(message.color, raw_image(occluder.color))
    if occluder.instance_ids is not None:
        _fill_image(message.instance_ids, raw_image(occluder.instance_ids))
    return message


def _read_raw_pixels(message: frame_pb2.Image, pixel_format: PixelFormat) -> NDArray[Any]:
    """Takes nothing compressed, so what is allocated is bounded by what was sent."""
    if message.encoding != frame_pb2.IMAGE_ENCODING_RAW:
        raise InvalidArgumentError("must be IMAGE_ENCODING_RAW", "encoding")
    if message.pixel_format != _PIXEL_FORMATS[pixel_format]:
        raise InvalidArgumentError(f"must be PIXEL_FORMAT_{pixel_format.name}", "pixel_format")
    if message.HasField("scale"):
        raise InvalidArgumentError("must be left out; send the values themselves", "scale")
    image = _read_image(message)
    size = image.width * image.height * PIXEL_TYPES[pixel_format].itemsize
    if (given := len(payload(message.data))) != size:
        raise InvalidArgumentError(
            f"must be {size:,} bytes for {image.width}x{image.height}, not {given:,}",
            "data",
        )
    return raw_pixels(image)


def _read_image(message: frame_pb2.Image) -> Image:
    span = message.depth_range
    image = Image(
        data=message.data,
        encoding=read_enum(message.encoding, _ENCODINGS, "encoding"),
        width=message.width,
        height=message.height,
        pixel_format=read_enum(message.pixel_format, _PIXEL_FORMATS, "pixel_format"),
        key_frame=message.key_frame,
        scale=message.scale if message.HasField("scale") else None,
        offset=message.offset,
        depth_range=(span[0], span[-1]) if span else None,
    )
    data = payload(image.data)
    return with_received_data(image, data) if isinstance(data, memoryview) else image


def _fill_image(message: frame_pb2.Image, image: Image) -> None:
    message.data = image.data
    message.encoding = _ENCODINGS[image.encoding]
    message.width = image.width
    message.height = image.height
    message.pixel_format = _PIXEL_FORMATS[image.pixel_format]
    message.key_frame = image.key_frame
    if image.scale is not None:
        message.scale, message.offset = image.scale, image.offset
    if image.depth_range is not None:
        message.depth_range.extend(image.depth_range)


def write_frame_response(frame: Frame) -> pb2.RenderFrameResponse:
    response = pb2.RenderFrameResponse()
    fill_frame(response.frame, frame)
    return response


def write_sequence_response(frame: Frame, index: int) -> pb2.RenderSequenceResponse:
    response = pb2.RenderSequenceResponse(index=index)
    fill_frame(response.frame, frame)
    return response


def read_batch_response(message: pb2.RenderBatchResponse) -> FrameBatch:
    return FrameBatch(
        read_frame(item.frame) if item.HasField("frame") else _read_error(item.error)
        for item in message.items
    )


def write_batch_response(results: Iterable[Frame | SplatserveError]) -> pb2.RenderBatchResponse:
    response = pb2.RenderBatchResponse()
    for result in results:
        if isinstance(result, Frame):
            fill_frame(response.items.add().frame, result)
        else:
            response.items.add(error=_write_error(result))
    return response


def read_live_response(message: pb2.RenderLiveResponse) -> LiveFrame:
    return LiveFrame(**vars(read_frame(message.frame)), update_id=message.update_id)


def write_live_response(frame: Frame, update_id: int, index: int) -> pb2.RenderLiveResponse:
    response = pb2.RenderLiveResponse(update_id=update_id, index=index)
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
