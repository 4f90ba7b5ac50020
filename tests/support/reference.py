"""A slow float64 renderer that judges the back ends. It shares no code with them.

Arguments are read by attribute only, so any object with the right fields will do.
"""

import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

MIN_ALPHA = 1 / 255
MAX_ALPHA = 0.99
MIN_TRANSMITTANCE = 1e-4

_DEFAULT_OPTIONS = SimpleNamespace(
    background=(0, 0, 0), near=0.01, far=math.inf, dilation=0.3, antialiased=None
)
_PAIRS_PER_BATCH = 1 << 19  # (splat, pixel) pairs held at once


@dataclass(frozen=True)
class Layer:
    """Splats, placed by `instance.model_to_world` if there is an instance."""

    splats: Any
    instance: Any = None


@dataclass(frozen=True)
class Reference:
    color: np.ndarray  # [H,W,3], over the background, neither clamped nor rounded
    alpha: np.ndarray  # [H,W]
    expected_depth: np.ndarray  # [H,W]
    median_depth: np.ndarray  # [H,W]

    @property
    def rgb8(self):
        return np.floor(np.clip(self.color, 0, 1) * 255 + 0.5).astype(np.uint8)


class _Projected(NamedTuple):
    center: np.ndarray  # [N,2], pixels
    covariance: np.ndarray  # [N,2,2], square pixels, dilated
    opacity: np.ndarray  # [N]
    color: np.ndarray  # [N,3]
    depth: np.ndarray  # [N]

    def take(self, rows):
        return _Projected(*(column[rows] for column in self))


def render(layers, view, options=None):
    """Draws a list of `Layer`, or one bare set of splats."""
    options = options or _DEFAULT_OPTIONS
    if hasattr(layers, "geometry"):
        layers = [Layer(layers)]
    with np.errstate(all="ignore"):  # rows that are not finite are expected, and skipped
        parts = [_project(layer, view, options) for layer in layers]
        splats = _Projected(*map(np.concatenate, zip(*parts, strict=True)))
        splats = splats.take(np.argsort(splats.depth.astype(np.float32), kind="stable"))

    canvas = _Canvas(view.width * view.height)
    for rows, pixels in _candidate_pairs(splats, view):
        is_open = canvas.is_open[pixels]
        rows, pixels = rows[is_open], pixels[is_open]
        alpha = _alpha(splats, rows, pixels % view.width + 0.5, pixels // view.width + 0.5)
        hit = alpha >= MIN_ALPHA
        canvas.blend(splats, rows[hit], pixels[hit], alpha[hit])
    return canvas.finish((view.height, view.width), np.asarray(options.background, float))


def sh_basis(direction):
    """The 16 real spherical harmonics up to degree 3 at unit vectors [N,3], as [N,16]."""
    x, y, z = direction.T
    xx, yy, zz = x * x, y * y, z * z

    def norm(numerator, denominator):
        return math.sqrt(numerator / (denominator * math.pi))

    basis = [
        norm(1, 4) * np.ones_like(x),
        -norm(3, 4) * y,
        norm(3, 4) * z,
        -norm(3, 4) * x,
        norm(15, 4) * x * y,
        -norm(15, 4) * y * z,
        norm(5, 16) * (2 * zz - xx - yy),
        -norm(15, 4) * x * z,
        norm(15, 16) * (xx - yy),
        -norm(35, 32) * y * (3 * xx - yy),
        norm(105, 4) * x * y * z,
        -norm(21, 32) * y * (4 * zz - xx - yy),
        norm(7, 16) * z * (2 * zz - 3 * xx - 3 * yy),
        -norm(21, 32) * x * (4 * zz - xx - yy),
        norm(105, 16) * z * (xx - yy),
        -norm(35, 32) * x * (xx - 3 * yy),
    ]
    return np.stack(basis, axis=1)


def _project(layer, view, options):
    model_to_camera = np.asarray(view.world_to_camera, float).reshape(4, 4)
    if layer.instance is not None:
        model_to_world = np.asarray(layer.instance.model_to_world, float).reshape(4, 4)
        model_to_camera = model_to_camera @ model_to_world
    linear, translation = model_to_camera[:3, :3], model_to_camera[:3, 3]

    geometry = np.asarray(layer.splats.geometry, float)
    position, opacity = geometry[:, :3], geometry[:, 3]
    x, y, z = (position @ linear.T + translation).T
    center = np.stack([view.fx * x / z + view.cx, view.fy * y / z + view.cy], axis=1)

    # The Jacobian is taken no farther than 15% of the picture outside it.
    size = np.array([view.width, view.height])
    jacobian = np.zeros((len(z), 2, 3))
    jacobian[:, 0, 0], jacobian[:, 1, 1] = view.fx, view.fy
    jacobian[:, :, 2] = (view.cx, view.cy) - np.clip(center, -0.15 * size, 1.15 * size)
    model_to_image = jacobian / z[:, None, None] @ linear
    covariance_3d = geometry[:, [[4, 5, 6], [5, 7, 8], [6, 8, 9]]]
    sharp = model_to_image @ covariance_3d @ model_to_image.transpose(0, 2, 1)
    covariance = sharp + options.dilation * np.eye(2)

    color = _shade(layer.splats, position + np.linalg.solve(linear, translation))
    visible = (options.near < z) & (z < options.far) & (opacity >= MIN_ALPHA)
    visible &= np.isfinite(geometry).all(axis=1) & np.isfinite(color).all(axis=1)
    visible &= (_determinant(covariance) > 0) & (covariance[:, 0, 0] > 0)

    if layer.splats.antialiased if options.antialiased is None else options.antialiased:
        opacity = opacity * np.sqrt(np.maximum(0, _determinant(sharp) / _determinant(covariance)))
        visible &= opacity >= MIN_ALPHA
    return _Projected(center, covariance, opacity, np.maximum(0, color), z).take(visible)


def _shade(splats, camera_to_splat):
    """Unclamped colours; `camera_to_splat` is in the model's frame."""
    values = np.asarray(splats.color, float)
    if splats.color_mode == "rgb":
        return values[:, :3]
    terms = values.shape[1] // 3
    direction = camera_to_splat / np.linalg.norm(camera_to_splat, axis=1, keepdims=True)
    basis = sh_basis(direction)[:, :terms]
    return 0.5 + np.einsum("nk,nkc->nc", basis, values.reshape(-1, terms, 3))


def _determinant(matrices):
    return matrices[:, 0, 0] * matrices[:, 1, 1] - matrices[:, 0, 1] * matrices[:, 1, 0]


def _candidate_pairs(splats, view):
    """Yields batches of (splat row, pixel index) that cover each footprint, nearest splat first."""
    reach_squared = 2 * np.log(splats.opacity / MIN_ALPHA)  # in standard deviations
    variance = splats.covariance[:, [0, 1], [0, 1]]
    half_extent = np.sqrt(reach_squared[:, None] * variance) + 1e-6
    size = (view.width, view.height)
    first = np.clip(np.ceil(splats.center - half_extent - 0.5), 0, size).astype(np.int64)
    end = np.clip(np.floor(splats.center + half_extent + 0.5), 0, size).astype(np.int64)
    box_width = end[:, 0] - first[:, 0]
    area = box_width * (end[:, 1] - first[:, 1])
    pairs_before = np.cumsum(area) - area

    batch_starts = np.flatnonzero(np.diff(pairs_before // _PAIRS_PER_BATCH)) + 1
    for batch in np.split(np.arange(len(area)), batch_starts):
        rows = np.repeat(batch, area[batch])
        if len(rows):
            within_box = np.arange(len(rows)) + pairs_before[rows[0]] - pairs_before[rows]
            down, across = np.divmod(within_box, box_width[rows])
            yield rows, (first[rows, 1] + down) * view.width + first[rows, 0] + across


def _alpha(splats, rows, sample_x, sample_y):
    dx, dy = sample_x - splats.center[rows, 0], sample_y - splats.center[rows, 1]
    xx, xy, _, yy = splats.covariance[rows].reshape(-1, 4).T
    distance_squared = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / (xx * yy - xy * xy)
    return np.minimum(MAX_ALPHA, splats.opacity[rows] * np.exp(-distance_squared / 2))


class _Canvas:
    """The running sums of front-to-back blending, a row per pixel."""

    def __init__(self, pixels):
        self.is_open = np.ones(pixels, bool)
        self.transmittance = np.ones(pixels)
        self.color = np.zeros((pixels, 3))
        self.weighted_depth = np.zeros(pixels)
        self.median_depth = np.zeros(pixels)

    def blend(self, splats, rows, pixels, alpha):
        """Blends pairs given nearest first. Each round, every pixel takes its next splat."""
        by_pixel = np.argsort(pixels, kind="stable")
        counts = np.bincount(pixels)
        end = np.cumsum(counts)[counts > 0]
        cursor = end - counts[counts > 0]
        while len(cursor):
            pairs = by_pixel[cursor]
            self._blend_one_each(splats, rows[pairs], pixels[pairs], alpha[pairs])
            has_more = self.is_open[pixels[pairs]] & (cursor + 1 < end)
            cursor, end = cursor[has_more] + 1, end[has_more]

    def _blend_one_each(self, splats, rows, pixels, alpha):
        before = self.transmittance[pixels]
        stops = before * (1 - alpha) <= MIN_TRANSMITTANCE
        self.is_open[pixels[stops]] = False
        alpha = np.where(stops, 0, alpha)
        weight, after = alpha * before, before * (1 - alpha)

        self.transmittance[pixels] = after
        self.color[pixels] += weight[:, None] * splats.color[rows]
        self.weighted_depth[pixels] += weight * splats.depth[rows]
        crosses_half = (before >= 0.5) & (after < 0.5)
        self.median_depth[pixels[crosses_half]] = splats.depth[rows[crosses_half]]

    def finish(self, shape, background):
        alpha = 1 - self.transmittance
        return Reference(
            color=(self.color + self.transmittance[:, None] * background).reshape(*shape, 3),
            alpha=alpha.reshape(shape),
            expected_depth=(self.weighted_depth / np.where(alpha > 0, alpha, 1)).reshape(shape),
            median_depth=self.median_depth.reshape(shape),
        )
