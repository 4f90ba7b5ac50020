"""What the writers write, and the codes that several formats share."""

from dataclasses import dataclass

import numpy as np

from splatserve.scene.splats import Splats
from tests.support.scenes import geometry_rows

SH_CONSTANT = 0.5 / np.sqrt(np.pi)


@dataclass(frozen=True)
class Gaussians:
    """Splats as a trainer holds them, before any activation."""

    positions: np.ndarray  # [N,3]
    opacity_logits: np.ndarray  # [N]
    log_scales: np.ndarray  # [N,3]
    quaternions_wxyz: np.ndarray  # [N,4], of any length
    sh: np.ndarray  # [N,terms,3]

    @property
    def opacities(self):
        return 1 / (1 + np.exp(-self.opacity_logits))

    @property
    def unit_quaternions(self):
        return self.quaternions_wxyz / np.linalg.norm(self.quaternions_wxyz, axis=1, keepdims=True)

    @property
    def rgb(self):
        return 0.5 + SH_CONSTANT * self.sh[:, 0]

    @property
    def rgba_bytes(self):
        return np.rint(255 * np.column_stack([self.rgb, self.opacities])).astype(np.uint8)

    def to_splats(self):
        """What a reader should find, in float64."""
        geometry = geometry_rows(
            self.positions, self.opacities, np.exp(self.log_scales), self.quaternions_wxyz
        )
        return Splats(geometry, self.sh.reshape(len(geometry), 3 * self.sh.shape[1]))


def random_gaussians(count, *, seed, sh_degree=0):
    """Anisotropic splats whose centres fill the cube from -1 to 1."""
    rng = np.random.default_rng(seed)
    sh = rng.uniform(-0.4, 0.4, (count, (sh_degree + 1) ** 2, 3))
    sh[:, 0] *= 4
    return Gaussians(
        positions=rng.uniform(-1, 1, (count, 3)),
        opacity_logits=rng.uniform(-3, 4, count),
        log_scales=rng.uniform(-4.5, -2, (count, 3)),
        quaternions_wxyz=rng.normal(size=(count, 4)),
        sh=sh,
    )


def smallest_three(unit):
    """The place [N,1] of the largest component, made positive, and the other three [N,3]."""
    largest = np.abs(unit).argmax(axis=1)[:, None]
    unit = unit * np.sign(np.take_along_axis(unit, largest, axis=1))
    return largest, np.take_along_axis(unit, np.arange(3) + (np.arange(3) >= largest), axis=1)
