"""Turns the attributes that every file format holds into `Splats`."""

from collections.abc import Iterator, Sequence

import numpy as np

from splatserve.formats.codes import Floats
from splatserve.scene.errors import ModelError
from splatserve.scene.splats import DEFAULT_UP, GEOMETRY_COLUMNS, Splats
from splatserve.scene.values import Float64s, Vector3

SH_TERMS = (1, 4, 9, 16, 25)  # per channel, the constant one included, by degree

_RENDERED_SH_TERMS = SH_TERMS[3]
# Few enough for the temporaries to stay in cache. With a power of two, columns would evict each
# other from it while they are transposed.
_BATCH_ROWS = 4000
_FLOAT16_EXPONENT = 0x7C00  # all set in infinity and NaN


def batches(count: int) -> Iterator[slice]:
    """Row ranges to decode one at a time, so that loading needs little more than its result."""
    for start in range(0, count, _BATCH_ROWS):
        yield slice(start, min(start + _BATCH_ROWS, count))


class SplatsBuilder:
    """Collects `count` splats batch by batch, leaving out the rows that cannot be drawn."""

    def __init__(self, count: int, sh_terms: int) -> None:
        self.warnings: list[str] = []
        if sh_terms > _RENDERED_SH_TERMS:
            self.warnings.append("spherical harmonics above degree 3 are left out")
        self._sh_terms = min(sh_terms, _RENDERED_SH_TERMS)
        self._geometry = np.empty((count, GEOMETRY_COLUMNS), np.float32)
        self._color = np.empty((count, 3 * self._sh_terms), np.float16)
        self._kept = 0

    def add(
        self,
        *,
        positions: Floats,  # [n,3]
        opacities: Floats,  # [n], activated
        sigmas: Floats,  # [n,3], activated
        quaternions_wxyz: Floats,  # [n,4], of any length
        sh: Floats,  # [n,terms,3]; terms that other batches have and this one lacks are zero
    ) -> None:
        rows = slice(self._kept, self._kept + len(positions))
        geometry, color = self._geometry[rows], self._color[rows]
        geometry[:, :3] = positions
        geometry[:, 3] = opacities
        geometry[:, 4:] = covariance_triangles(sigmas, quaternions_wxyz).T
        columns = 3 * min(sh.shape[1], self._sh_terms)
        color[:, :columns] = sh[:, : self._sh_terms].reshape(len(color), columns)
        color[:, columns:] = 0

        # Tested after narrowing, which can overflow. A zero quaternion has become NaN.
        finite_geometry = np.isfinite(geometry)
        finite_color = color.view(np.uint16) & _FLOAT16_EXPONENT != _FLOAT16_EXPONENT
        kept = len(geometry)
        if not (finite_geometry.all() and finite_color.all()):
            finite = finite_geometry.all(axis=1) & finite_color.all(axis=1)
            kept = int(np.count_nonzero(finite))
            geometry[:kept], color[:kept] = geometry[finite], color[finite]
        self._kept += kept

    def finish(self, *, antialiased: bool = False, up: Vector3 = DEFAULT_UP) -> Splats:
        count = len(self._geometry)
        if count and not self._kept:
            raise ModelError(f"none of its {count:,} splats has finite values and a rotation")
        if self._kept < count:
            self.warnings.append(
                f"dropped {count - self._kept:,} of {count:,} splats that are not finite "
                "or have a zero quaternion"
            )
        return Splats(
            self._geometry[: self._kept],
            self._color[: self._kept],
            antialiased=antialiased,
            up=up,
            warnings=tuple(self.warnings),
        )


def merge(parts: Sequence[Splats]) -> Splats:
    """One or more parts of a scene as a whole, with the highest SH degree among them."""
    if len(parts) == 1:
        return parts[0]
    geometry = np.concatenate([part.geometry for part in parts])
    color = np.zeros((len(geometry), max(part.color.shape[1] for part in parts)), np.float16)
    start = 0
    for part in parts:
        color[start : start + len(part), : part.color.shape[1]] = part.color
        start += len(part)
    warnings = tuple(dict.fromkeys(warning for part in parts for warning in part.warnings))
    return Splats(geometry, color, antialiased=parts[0].antialiased, warnings=warnings)


def rotation_matrices(quaternions_wxyz: Floats) -> Float64s:
    """[3,3,n] from quaternions [n,4] of any length."""
    quaternions = quaternions_wxyz.T.astype(np.float64, order="C")
    w, x, y, z = quaternions / np.linalg.norm(quaternions, axis=0)
    return np.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
            [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
            [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
        ]
    )


def covariance_triangles(sigmas: Floats, quaternions_wxyz: Floats) -> Float64s:
    """The upper triangle [6,n] of R·diag(sigma²)·Rᵀ, in float64 so that it is rounded once."""
    axes = rotation_matrices(quaternions_wxyz)
    axes *= np.ascontiguousarray(sigmas.T)
    return np.array(
        [np.einsum("kn,kn->n", axes[i], axes[j]) for i in range(3) for j in range(i, 3)]
    )
