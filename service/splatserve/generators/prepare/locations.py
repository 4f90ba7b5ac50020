"""Where a model's data files may lie. Apart from `external`, as the server needs no onnx."""

import os
from pathlib import Path, PurePosixPath

from splatserve.scene.errors import ModelError, quoted


def find_data_file(model_path: Path, location: str) -> Path:
    """The file that the model calls `location`, which must exist inside the model's folder."""
    relative = PurePosixPath(location)
    path = model_path.parent / relative
    if "\0" in location or not relative.parts:
        raise ModelError(f"it names a data file {quoted(location)}, which is no file name")
    if relative.is_absolute() or ".." in relative.parts or not _is_inside(path, model_path):
        raise ModelError(
            f"its data file {quoted(location)} lies outside the model's folder, which is not "
            "allowed; save the model with its data beside it"
        )
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises if the name is too long)
        raise ModelError(_missing(model_path, location))
    return path


def _is_inside(path: Path, model_path: Path) -> bool:
    # Download caches keep a model and its data as links into one other folder.
    folders = (os.path.realpath(model_path.parent), Path(os.path.realpath(model_path)).parent)
    return any(Path(os.path.realpath(path)).is_relative_to(folder) for folder in folders)


def _missing(model_path: Path, location: str) -> str:
    message = f"its data file {quoted(location)} is missing"
    renamed = model_path.with_name(f"{model_path.name}.data")
    if os.path.isfile(renamed):  # noqa: PTH113
        return (
            f"{message}; that name is recorded inside the model, "
            f"so if it was renamed to {quoted(renamed.name)}, rename it back"
        )
    return f"{message}; put it beside the model, under that name"
