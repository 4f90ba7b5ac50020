"""Binary PLY, as 3D Gaussian Splatting and most trainers after it write it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from splatserve.formats.builder import (
    SH_TERMS,
    Floats,
    SplatsBuilder,
    batches,
    check_count,
    sigmoid,
)
from splatserve.formats.ply_header import Element, read_header
from splatserve.scene.errors import ModelError, quoted
from splatserve.scene.splats import Splats

_POSITION = ("x", "y", "z")
_BASE_COLOR = ("f_dc_0", "f_dc_1", "f_dc_2")
_OPACITY = ("opacity",)
_SCALE = ("scale_0", "scale_1", "scale_2")
_ROTATION = ("rot_0", "rot_1", "rot_2", "rot_3")


def read_ply(path: Path) -> Splats:
    with path.open("rb") as file:
        elements = read_header(file)
        vertices = _find_vertices(elements)
        sh_names = _sh_names(vertices)
        _check_properties(vertices, [*_POSITION, *_OPACITY, *_SCALE, *_ROTATION, *sh_names])
        check_count(vertices.count)
        _seek_rows(file, elements, vertices)

        row_type = vertices.row_type()
        builder = SplatsBuilder(path.name, vertices.count, len(sh_names) // 3)
        for batch in batches(vertices.count):
            count = batch.stop - batch.start
            data = file.read(count * row_type.itemsize)
            if len(data) < count * row_type.itemsize:
                raise ModelError("it shrank while it was read; try again once it is complete")
            rows = np.frombuffer(data, row_type)
            builder.add(
                positions=_columns(rows, _POSITION),
                opacities=sigmoid(_columns(rows, _OPACITY)[:, 0]),
                log_scales=_columns(rows, _SCALE),
                quaternions_wxyz=_columns(rows, _ROTATION),
                sh=_columns(rows, sh_names).reshape(count, -1, 3),
            )
    return builder.finish()


def _find_vertices(elements: list[Element]) -> Element:
    by_name = {element.name: element for element in elements}
    if "chunk" in by_name:
        raise ModelError(
            "it is a PlayCanvas compressed PLY, which is not supported; "
            "convert it to a standard PLY or to SOG"
        )
    if "vertex" not in by_name:
        raise ModelError("it has no vertex element, so it holds no splats")
    return by_name["vertex"]


def _sh_names(vertices: Element) -> list[str]:
    """The colour properties, term by term. The file holds `f_rest` channel by channel."""
    found = sum(name.startswith("f_rest_") for name in vertices.scalars)
    if found % 3 or found // 3 + 1 not in SH_TERMS:
        raise ModelError(f"it has {found} f_rest properties; whole degrees have 0, 9, 24, 45 or 72")
    terms = found // 3
    rest = [f"f_rest_{channel * terms + term}" for term in range(terms) for channel in range(3)]
    return [*_BASE_COLOR, *rest]


def _check_properties(vertices: Element, needed: list[str]) -> None:
    missing = [name for name in needed if name not in vertices.scalars]
    if {*_SCALE, *_ROTATION}.issubset(missing):
        raise ModelError(
            "it has no scale_0 or rot_0 properties, so it is a point cloud or a mesh; "
            "use the PLY that a splat trainer wrote"
        )
    if missing:
        raise ModelError(f"its vertices lack {', '.join(missing)}")
    for name in needed:
        if np.dtype(vertices.scalars[name]).kind != "f":
            raise ModelError(f"its property {quoted(name)} is an integer, not a float or a double")


def _seek_rows(file: BinaryIO, elements: list[Element], wanted: Element) -> None:
    """Moves from the header's end to the rows of `wanted`, once it is sure that all are there."""
    before = elements[: elements.index(wanted)]
    start = file.tell() + sum(element.count * element.row_type().itemsize for element in before)
    expected = start + wanted.count * wanted.row_type().itemsize
    found = os.fstat(file.fileno()).st_size
    if found < expected:
        raise ModelError(
            f"it is cut short: its header calls for {expected:,} bytes, but it has {found:,}"
        )
    file.seek(start)


def _columns(rows: NDArray[np.void], names: Sequence[str]) -> Floats:
    return structured_to_unstructured(rows[list(names)], np.float32)
