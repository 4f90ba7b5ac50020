"""Renders a tiny scene whose picture is known on paper, so that a faulty device is not trusted."""

import numpy as np
from numpy.typing import NDArray

from splatserve.backends.interface import Backend, Draw
from splatserve.scene.camera import View
from splatserve.scene.errors import UnavailableError
from splatserve.scene.request import Instance, RenderOptions
from splatserve.scene.splats import ColorMode, Splats

# Round splats on the optical axis project to circles. These are out of depth order, and their
# centre is where four tiles meet, so the sorts and the binning matter.
_DEPTHS = np.array([3.0, 1.0, 2.0])
_SIGMAS_PIXELS = np.array([14.0, 4.0, 8.0])
_COLORS = np.eye(3)
_OPACITY = 0.7
_VIEW = View(96, 48, 50.0, 50.0, 64.0, 32.0, np.eye(4))
_OPTIONS = RenderOptions(background=(0.2, 0.1, 0.3))


def self_check(backend: Backend) -> None:
    geometry = np.zeros((len(_DEPTHS), 10), np.float32)
    geometry[:, 2], geometry[:, 3] = _DEPTHS, _OPACITY
    geometry[:, [4, 7, 9]] = ((_SIGMAS_PIXELS * _DEPTHS / _VIEW.fx) ** 2)[:, None]
    splats = backend.load(Splats(geometry, _COLORS.astype(np.float32), ColorMode.RGB))
    picture = backend.render(_VIEW, _OPTIONS, [[Draw(splats, Instance("self-check"))]]).color
    # Rounding accounts for half a level, and a splat's faint edge for one more.
    if (error := np.abs(picture - _known_levels()).max()) > 1.5:
        raise UnavailableError(
            f"{backend.device.name} drew the start-up check wrong, by {error:.0f} of 255 levels; "
            "update its driver, and report this if it persists"
        )


def _known_levels() -> NDArray[np.float64]:
    y, x = np.mgrid[: _VIEW.height, : _VIEW.width] + 0.5
    squared_distance = ((x - _VIEW.cx) ** 2 + (y - _VIEW.cy) ** 2)[..., None]
    color = np.asarray(_OPTIONS.background, np.float64)
    for index in np.argsort(-_DEPTHS):
        variance = _SIGMAS_PIXELS[index] ** 2 + _OPTIONS.dilation
        alpha = _OPACITY * np.exp(-squared_distance / (2 * variance))
        color = color + np.where(alpha < 1 / 255, 0, alpha) * (_COLORS[index] - color)
    return 255 * color
