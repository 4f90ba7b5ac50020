"""Finds model files and names them."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from splatserve.formats import registry
from splatserve.scene.errors import InvalidArgumentError, ModelError, ModelNotFoundError, quoted

_LONGEST_PATH = 240


def is_generator(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and not path.is_dir()


def model_name(path: Path) -> str:
    """The name by which requests refer to the model at `path`."""
    _require_existing(path)
    name = _name(path)
    if name is None:
        raise ModelError(
            f"{_shown(path)} is not a model; give a splat file such as .ply or .sog, "
            "the folder of an unbundled SOG, or an .onnx generator"
        )
    return name


def find_models(paths: Iterable[Path]) -> dict[str, Path]:
    """The models by name. Each path is a model, or a folder whose other contents are ignored."""
    found: dict[str, Path] = {}
    for given in paths:
        try:
            for path in _model_paths(given):
                name = model_name(path)
                if not found.setdefault(name, path.absolute()).samefile(path):
                    raise InvalidArgumentError(
                        f"{_shown(found[name])} and {_shown(path)} would both be named "
                        f"{quoted(name)}; rename one"
                    )
        except OSError as error:
            raise ModelError(f"cannot read {_shown(given)}: {error.strerror}") from error
    return found


def _model_paths(path: Path) -> Iterator[Path]:
    if not path.is_dir() or _name(path) is not None:
        yield path
        return
    for child in sorted(path.iterdir()):
        if not child.name.startswith(".") and child.exists() and _name(child) is not None:
            yield child


def _name(path: Path) -> str | None:
    return path.stem if is_generator(path) else registry.model_name(path)


def _require_existing(path: Path) -> None:
    try:
        path.stat()
    except FileNotFoundError:
        raise ModelNotFoundError(f"{_shown(path)} does not exist") from None
    except OSError as error:
        raise ModelError(f"cannot read {_shown(path)}: {error.strerror}") from error


def _shown(path: Path) -> str:
    return quoted(str(path), _LONGEST_PATH)
