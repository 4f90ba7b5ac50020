"""The splat file formats: how each is named, recognised and read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from splatserve.formats.ply import read_ply
from splatserve.formats.sog import read_sog
from splatserve.formats.sog_files import META_NAME
from splatserve.scene.errors import ModelError, quoted
from splatserve.scene.splats import Splats


@dataclass(frozen=True)
class _Format:
    name: str
    suffixes: tuple[str, ...]  # longest first
    magic: bytes
    read: Callable[[Path], Splats]


_PLY = _Format("ply", (".compressed.ply", ".ply"), b"ply", read_ply)
_SOG = _Format("sog", (".sog",), b"PK\x03\x04", read_sog)
_FORMATS = (_PLY, _SOG)


def read_splats(path: Path) -> Splats:
    """Reads a scene, with float32 geometry and float16 spherical harmonics."""
    path = _scene_path(path)
    # Any bits can turn up in a file; the rows that they spoil are dropped and counted.
    with _blaming(path), np.errstate(all="ignore"):
        return _identify(path).read(path)


def format_name(path: Path) -> str:
    """The format of a scene, such as "ply", told by its first bytes and not by its suffix."""
    path = _scene_path(path)
    with _blaming(path):
        return _identify(path).name


def model_name(path: Path) -> str | None:
    """The name that a scene is served under, or None if `path` does not look like a scene."""
    path = _scene_path(path)
    try:
        if path.is_dir():
            return path.name if (path / META_NAME).is_file() else None
    except OSError:  # a folder that may not be entered, such as lost+found
        return None
    for suffix in (suffix for known in _FORMATS for suffix in known.suffixes):
        if path.name.lower().endswith(suffix):
            return path.name[: -len(suffix)] or None
    return None


def _scene_path(path: Path) -> Path:
    """A path that ends in the scene's own name. An unbundled SOG goes by its folder's."""
    if path.name == META_NAME:
        path = path.parent
    return path.resolve() if path.name in ("", "..") else path


def _identify(path: Path) -> _Format:
    if path.is_dir():
        if not (path / META_NAME).is_file():
            raise ModelError(f"it is a folder with no {META_NAME}, so it is not a SOG scene")
        return _SOG
    if path.exists() and not path.is_file():
        raise ModelError("it is a pipe or a device; save the scene to a file")
    with path.open("rb") as file:
        start = file.read(32)
    for known in _FORMATS:
        if start.startswith(known.magic):
            return known
    if not start:
        raise ModelError("it is empty")
    if start.startswith(b"version https://git-lfs"):
        raise ModelError("it is a Git LFS pointer; fetch the real file with `git lfs pull`")
    supported = ", ".join(known.name.upper() for known in _FORMATS)
    raise ModelError(f"it starts with {quoted(start[:16])}; the supported formats are {supported}")


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Names the file in a failure. Its folder is left out, since clients see these messages."""
    prefix = f"cannot read {quoted(path.name)}"
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{prefix}: {error.message}") from error
    except OSError as error:
        raise ModelError(f"{prefix}: {error.strerror or 'it is damaged'}") from error
    except MemoryError as error:
        raise ModelError(f"{prefix}: there is not enough memory for its splats") from error
