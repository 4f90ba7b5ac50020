"""What rendering gives back."""

import ctypes
import enum
import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from splatserve.scene.camera import Camera
from splatserve.scene.errors import InvalidArgumentError
from splatserve.scene.pixels import notebook
from splatserve.scene.pixels.png import decode_rgb16
from splatserve.scene.request import Encoding

if TYPE_CHECKING:
    import PIL.Image


class PixelFormat(enum.StrEnum):
    RGB8 = "rgb8"
    RGBA8 = "rgba8"  # straight, not premultiplied
    GRAY16 = "gray16"
    RGB16 = "rgb16"
    GRAY32F = "gray32f"
    RGB32F = "rgb32f"


# One pixel of a raw image.
PIXEL_TYPES: Mapping[PixelFormat, np.dtype[Any]] = {
    PixelFormat.RGB8: np.dtype("3u1"),
    PixelFormat.RGBA8: np.dtype("4u1"),
    PixelFormat.GRAY16: np.dtype("<u2"),
    PixelFormat.RGB16: np.dtype(("<u2", 3)),
    PixelFormat.GRAY32F: np.dtype("<f4"),
    PixelFormat.RGB32F: np.dtype(("<f4", 3)),
}
_PIXEL_FORMATS = {(pixel.base, pixel.shape): name for name, pixel in PIXEL_TYPES.items()}

_PIXELS = "_pixels"  # the attribute in which an Image may hold an array in place of its bytes
_RECEIVED = (
    "_received"  # This one may hold them instead, as a view of the message that they came in.
)


@dataclass(frozen=True, kw_only=True)
class Image:
    """One encoded picture; `data` is what a file of that encoding holds.

    An H.264 image builds on those before it, back to the last one with `key_frame`. Where there is
    a `scale`, a stored number stands for `offset + scale * number`. A preview of depth spreads its
    colours over `depth_range`.
    """

    data: bytes = field(repr=False)
    encoding: Encoding
    width: int
    height: int
    pixel_format: PixelFormat = PixelFormat.RGB8
    key_frame: bool = False
    scale: float | None = None
    offset: float = 0.0
    depth_range: tuple[float, float] | None = None

    def to_numpy(self) -> NDArray[Any]:
        """The values, [height, width] or [height, width, channels], top row first.

        Colour and previews are uint8, and ids uint16. The rest are float32, with `scale` applied.
        A raw image from a Renderer gives the very array that it was drawn into, with no copy.
        """
        if (pixels := vars(self).get(_PIXELS)) is not None:
            return _on_host(pixels)
        if self.encoding is Encoding.RAW:
            stored = raw_pixels(self).copy()
        elif self.pixel_format is PixelFormat.RGB16:
            stored = decode_rgb16(self.data, self.width, self.height)
        else:
            stored = np.array(self.to_pillow(), PIXEL_TYPES[self.pixel_format].base)
        if self.scale is None:
            return stored
        return np.asarray(self.offset + self.scale * stored, np.float32)

    def to_pillow(self) -> "PIL.Image.Image":
        """The stored numbers, without `scale`. Pillow keeps 8 bits of a 16-bit RGB image."""
        import PIL.Image

        if self.encoding is Encoding.H264:
            raise InvalidArgumentError(
                "an H.264 image needs those before it; pass each in turn to one VideoDecoder"
            )
        if self.pixel_format is PixelFormat.RGB32F:
            raise InvalidArgumentError("Pillow has no RGB of floats; use to_numpy, or a preview")
        if self.encoding is Encoding.RAW:
            return PIL.Image.fromarray(raw_pixels(self))
        picture = PIL.Image.open(io.BytesIO(self.data), formats=[self.encoding.name])
        # WebP leaves out an alpha channel that is opaque everywhere.
        return picture.convert("RGBA") if self.pixel_format is PixelFormat.RGBA8 else picture

    def __dlpack__(self, **options: Any) -> Any:
        """Lets `torch.from_dlpack(image)` and the like take the values where they lie."""
        pixels = vars(self).get(_PIXELS)
        return (self.to_numpy() if pixels is None else pixels).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, index = vars(self).get(_PIXELS, np.empty(0)).__dlpack_device__()
        return kind, index

    def _repr_png_(self) -> bytes | None:
        """Notebooks call this to show the image."""
        return _viewable(self)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            """An image that holds an array makes its bytes only if somebody asks for them."""
            own = vars(self)
            if name != "data" or not (_PIXELS in own or _RECEIVED in own):
                raise AttributeError(f"'Image' object has no attribute {name!r}")
            array = own[_RECEIVED] if _RECEIVED in own else self.to_numpy()
            return own.setdefault(name, array.tobytes())


def _viewable(image: Image, name: str | None = None) -> bytes | None:
    if image.encoding is Encoding.H264:
        return None
    return notebook.viewable_png(image.to_numpy(), name)


# `bytes(size)` may clear its memory first, holding the GIL.
_unset_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)


def raw_image(pixels: NDArray[Any]) -> Image:
    # `tobytes` would hold the GIL throughout, and so stall a server. This buffer is never copied.
    buffer = io.BytesIO(_unset_bytes(None, pixels.nbytes))
    np.copyto(np.frombuffer(buffer.getbuffer(), pixels.dtype).reshape(pixels.shape), pixels)
    return image_of(pixels, buffer.getvalue(), Encoding.RAW)


def array_image(pixels: NDArray[Any]) -> Image:
    """A raw image that holds `pixels` themselves, which may be a GPU's array."""
    image = image_of(pixels, b"", Encoding.RAW)
    del vars(image)["data"]
    vars(image)[_PIXELS] = pixels
    return image


def with_received_data(image: Image, data: memoryview) -> Image:
    """Gives a new image its data. Raw pixels are not copied until somebody asks for them."""
    if image.encoding is Encoding.RAW:
        del vars(image)["data"]
        vars(image)[_RECEIVED] = np.frombuffer(data, np.uint8)
    else:
        vars(image)["data"] = bytes(data)
    return image


def _on_host(pixels: Any) -> NDArray[Any]:
    array: NDArray[Any] = pixels if isinstance(pixels, np.ndarray) else pixels.get()
    return array


def raw_pixels(image: Image) -> NDArray[Any]:
    """A read-only view of a raw image's data."""
    pixel = PIXEL_TYPES[image.pixel_format]
    received = vars(image).get(_RECEIVED)
    data = image.data if received is None else received
    return np.frombuffer(data, pixel.base).reshape(image.height, image.width, *pixel.shape)


def image_of(pixels: NDArray[Any], data: bytes, encoding: Encoding) -> Image:
    """Describes `data`, which encodes `pixels`."""
    return Image(
        data=data,
        encoding=encoding,
        width=pixels.shape[1],
        height=pixels.shape[0],
        pixel_format=_PIXEL_FORMATS[pixels.dtype, pixels.shape[2:]],
    )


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
    load_ms: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Frame:
    """The answer to one shot. `camera` is the one that was used, with every default filled in.

    `images` holds what the Output asked for, by name. Reading any other as an attribute raises.
    """

    images: Mapping[str, Image] = field(hash=False)
    camera: Camera
    time_seconds: float
    stats: FrameStats
    request_id: str = field(default="", compare=False)  # It names the call in a server's log.

    @property
    def color(self) -> Image:
        return self._image("color")

    @property
    def alpha(self) -> Image:
        return self._image("alpha")

    @property
    def depth(self) -> Image:
        return self._image("depth")

    @property
    def median_depth(self) -> Image:
        return self._image("median_depth")

    @property
    def normals(self) -> Image:
        return self._image("normals")

    @property
    def instance_ids(self) -> Image:
        return self._image("instance_ids")

    def _repr_html_(self) -> str:
        """Notebooks call this to show every image, under its name."""
        return notebook.gallery({name: _viewable(x, name) for name, x in self.images.items()})

    def _repr_png_(self) -> bytes | None:
        """Consoles that show no HTML call this, and get the colour or else the first image."""
        name = "color" if "color" in self.images else next(iter(self.images))
        return _viewable(self.images[name], name)

    def _image(self, name: str) -> Image:
        if name not in self.images:
            raise InvalidArgumentError(f"this frame has no {name}; ask with Output({name}=True)")
        return self.images[name]
