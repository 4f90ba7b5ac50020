"""The container of a SOG scene: meta.json and WebP images, in a folder or a zip."""

import io
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from splatserve.scene.errors import ModelError, quoted

META_NAME = "meta.json"

_MAX_META_BYTES = 1 << 24
# RuntimeError covers encryption and unknown compression methods.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


class SogFiles:
    """Reads members by name, never beyond the size that the scene can need."""

    def __init__(self, root: Path | zipfile.ZipFile) -> None:
        self._root = root

    def meta(self) -> dict[str, Any]:
        data = self._read(META_NAME, _MAX_META_BYTES)
        try:
            meta = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise ModelError(f"its {META_NAME} is not valid JSON: {error}") from error
        if not isinstance(meta, dict):
            raise ModelError(f"its {META_NAME} must hold a JSON object")
        return meta

    def image(self, name: str, max_pixels: int) -> NDArray[np.uint8]:
        """A member's pixels, [height, width, 4]."""
        data = self._read(name, 8 * max_pixels)  # twice what the pixels take uncompressed
        try:
            with PIL.Image.open(io.BytesIO(data), formats=["WEBP"]) as image:
                if image.width * image.height > max_pixels:
                    raise ModelError(
                        f"its image {quoted(name)} is {image.width}x{image.height}, "
                        f"far more than {META_NAME} calls for"
                    )
                return np.asarray(image.convert("RGBA"))
        except PIL.Image.DecompressionBombError as error:
            raise ModelError(f"its image {quoted(name)} has too many pixels to decode") from error
        except (OSError, EOFError, ValueError) as error:
            raise ModelError(f"its image {quoted(name)} is cut short or is not WebP") from error

    def _read(self, name: str, max_bytes: int) -> bytes:
        parts = PureWindowsPath(name)  # knows both separators, and drive letters
        if parts.anchor or ".." in parts.parts or not name.isprintable():
            raise ModelError(f"its {META_NAME} names {quoted(name)}, which is outside the scene")

        if isinstance(self._root, Path):
            file = self._root / name
            _check_size(name, file.stat().st_size if file.is_file() else None, max_bytes)
            return file.read_bytes()
        size = self._root.getinfo(name).file_size if name in self._root.namelist() else None
        _check_size(name, size, max_bytes)
        try:
            with self._root.open(name) as member:
                return member.read(max_bytes)  # the stated size may be false
        except _ZIP_ERRORS as error:
            raise ModelError(f"its member {quoted(name)} is damaged or encrypted") from error


@contextmanager
def open_sog(path: Path) -> Iterator[SogFiles]:
    """Opens a folder or a zip."""
    if path.is_dir():
        yield SogFiles(path)
        return
    try:
        archive = zipfile.ZipFile(path)
    except _ZIP_ERRORS as error:
        raise ModelError("its zip archive is cut short or damaged") from error
    with archive:
        yield SogFiles(archive)


def _check_size(name: str, size: int | None, max_bytes: int) -> None:
    if size is None:
        raise ModelError(
            f"it lacks {quoted(name)}; a SOG keeps {META_NAME} and its images together"
        )
    if size > max_bytes:
        raise ModelError(f"its member {quoted(name)} has {size:,} bytes, far more than it can need")
