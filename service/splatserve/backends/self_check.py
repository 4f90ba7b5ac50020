"""Renders a tiny scene whose picture is known on paper, so that a faulty device is not trusted."""

import numpy as np
from numpy.typing import NDArray

from splatserve.backends.interface import Backend, Draw
from splatserve.scene.camera import View
from splatserve.scene.errors import UnavailableError
from splatserve.scene.request import Instance, RenderOptions
from splatserve.scene.splats import ColorMode, Splats

# Round splats on the optical axis project to circles. Three large ones are out of depth order, and
# their centre is where four tiles meet, so the sorts and the binning matter.
_VIEW = View(96, 48, 50.0, 50.0, 64.0, 32.0, np.eye(4))
_OPTIONS = RenderOptions(background=(0.2, 0.1, 0.3))
_DEPTHS = np.array([3.0, 1.0, 2.0])
_SIGMAS_PIXELS = np.array([14.0, 4.0, 8.0])
_OPACITY = 0.7

# Behind them is a shuffled pile of specks, of which only the nearest few show. It is large enough
# that blocks of the sorts and scans must wait for each other.
_SPECKS = 20_000
_SPECKS_SEEN = 32


def self_check(backend: Backend) -> None:
    random = np.random.default_rng(0)
    depths = np.concatenate([_DEPTHS, 4 + random.permutation(_SPECKS) / 1000])
    sigmas = np.concatenate([_SIGMAS_PIXELS, np.full(_SPECKS, 0.5)])
    geometry = np.zeros((len(depths), 10), np.float32)
    geometry[:, 2], geometry[:, 3] = depths, _OPACITY
    geometry[:, [4, 7, 9]] = ((sigmas * depths / _VIEW.fx) ** 2)[:, None]
    colors = np.vstack([np.eye(3), random.random((_SPECKS, 3))]).astype(np.float16)
    # Only the nearest specks have colours of their own, so that a short sum gives the picture.
    colors[np.argsort(depths)[len(_DEPTHS) + _SPECKS_SEEN :]] = 0.5

    splats = backend.load(Splats(geometry, colors, ColorMode.RGB))
    rendering = backend.render(_VIEW, _OPTIONS, [[Draw(splats, Instance("self-check"))]])
    error = np.abs(rendering.color - _known_levels(depths, sigmas, colors)).max()
    visible = rendering.stats.visible_splats
    # Rounding accounts for half a level, and a splat's faint edge for one more.
    if error > 1.5 or visible != len(depths):
        raise UnavailableError(
            f"{backend.device.name} drew the start-up check wrong, by {error:.0f} of 255 levels "
            f"and with {visible} of {len(depths)} splats; update its driver, and report this if it "
            "persists"
        )


def _known_levels(
    depths: NDArray[np.float64], sigmas: NDArray[np.float64], colors: NDArray[np.float16]
) -> NDArray[np.float64]:
    y, x = np.mgrid[: _VIEW.height, : _VIEW.width] + 0.5
    squared_distance = ((x - _VIEW.cx) ** 2 + (y - _VIEW.cy) ** 2)[..., None]

    def alpha_of(index: int) -> NDArray[np.float64]:
        alpha = _OPACITY * np.exp(
            -squared_distance / (2 * (sigmas[index] ** 2 + _OPTIONS.dilation))
        )
        return np.where(alpha < 1 / 255, 0, alpha)

    # The grey specks are so many that they are opaque wherever they reach at all.
    color = np.where(alpha_of(-1) > 0, 0.5, _OPTIONS.background)
    for index in np.argsort(depths)[: len(_DEPTHS) + _SPECKS_SEEN][::-1]:
        color = color + alpha_of(index) * (colors[index] - color)
    return 255 * color
