"""A seeded scene of any size that resembles a trained one: flat splats on overlapping surfaces.

Sizes are log-normal and shrink as the count grows, as densification makes them, so the surfaces
stay covered to the same depth. Opacities pile up near 0 and near 1.
"""

import math

import numpy as np

from splatserve.scene.camera import View
from splatserve.scene.splats import Splats

_BALLS = 60
_GROUND_SHARE = 0.4
_LAYERS = 2.5  # how often the splats' one-sigma ellipses cover the surfaces
_CHUNK = 1 << 18


def synthetic_scene(count: int, *, sh_degree: int = 3, seed: int = 0) -> Splats:
    """Balls over a ground of 4 by 4 units at y = 0, with -y up. Rows are in random order."""
    random = np.random.default_rng(seed)
    radii = random.uniform(0.08, 0.25, _BALLS)
    centres = random.uniform((-1.8, -1.0, -1.8), (1.8, -0.1, 1.8), (_BALLS, 3))
    tints = random.uniform(-1.2, 1.2, (_BALLS + 1, 3))
    areas = 4 * math.pi * radii**2
    shares = np.append((1 - _GROUND_SHARE) * areas / areas.sum(), _GROUND_SHARE)
    sigma = math.sqrt(_LAYERS * (areas.sum() + 16) / (math.pi * max(count, 1)) / 2)

    geometry = np.empty((count, 10), np.float32)
    color = np.empty((count, 3 * (sh_degree + 1) ** 2), np.float16)
    for start in range(0, count, _CHUNK):
        rows, size = slice(start, start + _CHUNK), min(_CHUNK, count - start)
        surface = random.choice(_BALLS + 1, size, p=shares)
        on_ground, ball = (surface == _BALLS)[:, None], surface % _BALLS
        outward = _unit(random.normal(size=(size, 3)))
        ground = random.uniform((-2, -0.01, -2), (2, 0.01, 2), (size, 3))
        geometry[rows, :3] = np.where(
            on_ground, ground, centres[ball] + radii[ball, None] * outward
        )
        geometry[rows, 3] = random.beta(0.6, 0.6, size)

        normal = _unit(np.where(on_ground, (0, -1, 0), outward) + random.normal(0, 0.3, (size, 3)))
        along = _unit(np.cross(normal, random.normal(size=(size, 3))))
        sigmas = sigma * np.exp(random.normal(0, 0.6, (size, 1)) + random.normal(0, 0.4, (size, 3)))
        axes = np.stack([along, np.cross(normal, along), 0.15 * normal], 1) * sigmas[..., None]
        geometry[rows, 4:] = (axes.transpose(0, 2, 1) @ axes)[:, *np.triu_indices(3)]

        color[rows] = 0.05 * random.standard_normal((size, color.shape[1]), np.float32)
        color[rows, :3] = tints[surface] + random.normal(0, 0.4, (size, 1))
    return Splats(geometry, color)


def synthetic_view(width: int, height: int, *, zoom: float = 1.0) -> View:
    """Looks down on the whole scene from one side; `zoom` narrows it to a part."""
    cosine, sine = math.cos(math.radians(35)), math.sin(math.radians(35))
    world_to_camera = np.array(
        [[1, 0, 0, 0], [0, cosine, -sine, 0], [0, sine, cosine, 5.2], [0, 0, 0, 1]]
    )
    focal = 1.2 * height * zoom
    return View(width, height, focal, focal, width / 2, height / 2, world_to_camera)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
