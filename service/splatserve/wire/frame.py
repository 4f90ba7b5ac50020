"""The messages of frame.proto."""

import dataclasses

from splatserve.scene.frame import Frame, FrameStats, Image, PixelFormat
from splatserve.scene.request import Encoding, Output
from splatserve.v1 import frame_pb2
from splatserve.wire.enums import read_enum
from splatserve.wire.scene import read_camera, write_camera

_ENCODINGS = {
    Encoding.JPEG: frame_pb2.IMAGE_ENCODING_JPEG,
    Encoding.PNG: frame_pb2.IMAGE_ENCODING_PNG,
    Encoding.WEBP: frame_pb2.IMAGE_ENCODING_WEBP,
    Encoding.RAW: frame_pb2.IMAGE_ENCODING_RAW,
    Encoding.H264: frame_pb2.IMAGE_ENCODING_H264,
}
_PIXEL_FORMATS = {PixelFormat.RGB8: frame_pb2.PIXEL_FORMAT_RGB8}
_STATS = [field.name for field in dataclasses.fields(FrameStats)]


def read_output(message: frame_pb2.Output) -> Output:
    unspecified = message.encoding == frame_pb2.IMAGE_ENCODING_UNSPECIFIED
    return Output(
        Output.encoding if unspecified else read_enum(message.encoding, _ENCODINGS, "encoding"),
        quality=message.quality if message.HasField("quality") else Output.quality,
    )


def write_output(output: Output) -> frame_pb2.Output:
    return frame_pb2.Output(encoding=_ENCODINGS[output.encoding], quality=output.quality)


def read_frame(message: frame_pb2.Frame) -> Frame:
    return Frame(
        images={"color": _read_image(message.color)},
        camera=read_camera(message.camera),
        time_seconds=message.time_seconds,
        stats=FrameStats(**{name: getattr(message.stats, name) for name in _STATS}),
    )


def fill_frame(message: frame_pb2.Frame, frame: Frame) -> None:
    """Writes in place: nesting a finished message would copy the pixels once for each level."""
    _fill_image(message.color, frame.color)
    message.camera.CopyFrom(write_camera(frame.camera))
    message.time_seconds = frame.time_seconds
    for name in _STATS:
        setattr(message.stats, name, getattr(frame.stats, name))


def _read_image(message: frame_pb2.Image) -> Image:
    return Image(
        data=message.data,
        encoding=read_enum(message.encoding, _ENCODINGS, "encoding"),
        width=message.width,
        height=message.height,
        pixel_format=read_enum(message.pixel_format, _PIXEL_FORMATS, "pixel_format"),
        key_frame=message.key_frame,
    )


def _fill_image(message: frame_pb2.Image, image: Image) -> None:
    message.data = image.data
    message.encoding = _ENCODINGS[image.encoding]
    message.width = image.width
    message.height = image.height
    message.pixel_format = _PIXEL_FORMATS[image.pixel_format]
    message.key_frame = image.key_frame
