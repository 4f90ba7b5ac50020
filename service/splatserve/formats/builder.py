"""Turns the attributes that every file format holds into `Splats`."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splatserve.scene import limits
from splatserve.scene.errors import ModelError, quoted
from splatserve.scene.splats import GEOMETRY_COLUMNS, Splats

Floats = NDArray[np.floating[Any]]

SH_TERMS = (1, 4, 9, 16, 25)  # per channel, the constant one included, by degree

_RENDERED_SH_TERMS = SH_TERMS[3]
_BATCH_ROWS = 1 << 14  # small enough for the temporaries to stay in cache

_log = logging.getLogger(__name__)


def check_count(count: int) -> None:
    if count > limits.MAX_SPLATS:
        raise ModelError(f"it claims {count:,} splats; the limit is {limits.MAX_SPLATS:,}")


def batches(count: int) -> Iterator[slice]:
    """Row ranges to decode one at a time, so that loading needs little more than its result."""
    for start in range(0, count, _BATCH_ROWS):
        yield slice(start, min(start + _BATCH_ROWS, count))


def sigmoid(logits: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * logits))  # this form cannot overflow


class SplatsBuilder:
    """Collects `count` splats batch by batch, leaving out the rows that cannot be drawn."""

    def __init__(self, file_name: str, count: int, sh_terms: int) -> None:
        if sh_terms > _RENDERED_SH_TERMS:
            _log.warning("%s: spherical harmonics above degree 3 are left out", quoted(file_name))
        self._file_name = file_name
        self._sh_terms = min(sh_terms, _RENDERED_SH_TERMS)
        self._geometry = np.empty((count, GEOMETRY_COLUMNS), np.float32)
        self._color = np.empty((count, 3 * self._sh_terms), np.float16)
        self._kept = 0

    def add(
        self,
        *,
        positions: Floats,  # [n,3]
        opacities: Floats,  # [n], activated
        log_scales: Floats,  # [n,3]
        quaternions_wxyz: Floats,  # [n,4], of any length
        sh: Floats,  # [n,terms,3]
    ) -> None:
        rows = slice(self._kept, self._kept + len(positions))
        geometry, color = self._geometry[rows], self._color[rows]
        geometry[:, :3] = positions
        geometry[:, 3] = opacities
        geometry[:, 4:] = _covariances(log_scales, quaternions_wxyz)
        color[:] = sh[:, : self._sh_terms].reshape(color.shape)

        # Tested after narrowing, which can overflow. A zero quaternion has become NaN.
        finite = np.isfinite(geometry).all(axis=1) & np.isfinite(color).all(axis=1)
        kept = int(np.count_nonzero(finite))
        if kept < len(geometry):
            geometry[:kept], color[:kept] = geometry[finite], color[finite]
        self._kept += kept

    def finish(self, *, antialiased: bool = False) -> Splats:
        count = len(self._geometry)
        if count and not self._kept:
            raise ModelError(f"none of its {count:,} splats has finite values and a rotation")
        if self._kept < count:
            _log.warning(
                "%s: dropped %d of %d splats that are not finite or have a zero quaternion",
                quoted(self._file_name),
                count - self._kept,
                count,
            )
        rows = slice(self._kept)
        return Splats(self._geometry[rows], self._color[rows], antialiased=antialiased)


def _covariances(log_scales: Floats, quaternions_wxyz: Floats) -> Floats:
    """The upper triangle [n,6] of R·diag(sigma²)·Rᵀ, in float64 so that it is rounded once."""
    quaternions = quaternions_wxyz.T.astype(np.float64, order="C")
    w, x, y, z = quaternions / np.linalg.norm(quaternions, axis=0)
    rotation = np.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
            [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
            [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
        ]
    )
    axes = rotation * np.exp(log_scales.T.astype(np.float64, order="C"))
    entries = [(axes[i] * axes[j]).sum(axis=0) for i in range(3) for j in range(i, 3)]
    return np.stack(entries, axis=1)
