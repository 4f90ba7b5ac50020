"""What rendering gives back."""

import enum
import io
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from splatserve.scene.camera import Camera
from splatserve.scene.errors import InvalidArgumentError
from splatserve.scene.request import Encoding

if TYPE_CHECKING:
    import PIL.Image


class PixelFormat(enum.StrEnum):
    RGB8 = "rgb8"


@dataclass(frozen=True, kw_only=True)
class Image:
    """One encoded picture; `data` is what a file of that encoding holds.

    An H.264 image builds on those before it, back to the last one with `key_frame`.
    """

    data: bytes = field(repr=False)
    encoding: Encoding
    width: int
    height: int
    pixel_format: PixelFormat = PixelFormat.RGB8
    key_frame: bool = False

    def to_numpy(self) -> NDArray[np.uint8]:
        """The pixels, [height, width, 3], top row first."""
        if self.encoding is Encoding.RAW:
            return np.frombuffer(self.data, np.uint8).reshape(self.height, self.width, 3).copy()
        return np.array(self.to_pillow())

    def to_pillow(self) -> "PIL.Image.Image":
        import PIL.Image

        if self.encoding is Encoding.H264:
            raise InvalidArgumentError(
                "an H.264 image needs those before it; pass each in turn to one VideoDecoder"
            )
        if self.encoding is Encoding.RAW:
            return PIL.Image.frombytes("RGB", (self.width, self.height), self.data)
        return PIL.Image.open(io.BytesIO(self.data), formats=[self.encoding.name])


@dataclass(frozen=True, kw_only=True)
class FrameStats:
    """Counts and stage times of one frame; `FrameStats` in frame.proto describes each."""

    splats: int = 0
    visible_splats: int = 0
    tile_pairs: int = 0
    queue_ms: float = 0.0
    inference_ms: float = 0.0
    preprocess_ms: float = 0.0
    sort_ms: float = 0.0
    rasterize_ms: float = 0.0
    postprocess_ms: float = 0.0
    download_ms: float = 0.0
    encode_ms: float = 0.0
    total_ms: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Frame:
    """The answer to one shot. `camera` is the one that was used, with every default filled in."""

    color: Image
    camera: Camera
    time_seconds: float
    stats: FrameStats
