"""Where the kernel sources are, and how they are compiled."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from splatserve.scene.errors import UnavailableError


def kernel_directory() -> Path:
    """The folder that holds common/ and cuda/: in the package in a wheel, else in the checkout."""
    package = Path(__file__).resolve().parents[1]
    for directory in (package / "kernels", package.parents[1] / "kernels"):
        if (directory / "cuda").is_dir():
            return directory
    raise UnavailableError(f"the kernel sources are missing from {package}; reinstall splatserve")


def source_digest(directory: Path) -> str:
    """A hash of all that a CUDA kernel may include, which compile caches would not see change."""
    digest = hashlib.sha256()
    for path in sorted(directory.glob("**/*")):
        name = path.relative_to(directory)
        if name.parts[0] in ("common", "cuda") and path.suffix in (".h", ".cuh", ".cu"):
            digest.update(f"{name.as_posix()}\0".encode() + path.read_bytes() + b"\0")
    return digest.hexdigest()


def compile_options(directory: Path, defines: Mapping[str, int]) -> tuple[str, ...]:
    """The options of one specialisation. Fast maths is left out: it would change the picture."""
    macros = (f"-D{name}={value:d}" for name, value in sorted(defines.items()))
    return ("-std=c++17", f"-I{directory}", *macros)
