"""Small synthetic scenes, and a view of them."""

import numpy as np

from splatserve.scene.camera import View
from splatserve.scene.splats import ColorMode, Splats


def geometry_rows(positions, opacities, sigmas, quaternions_wxyz):
    """Geometry [N,10] in float64, from activated values. Quaternions need not be normalised."""
    unit = quaternions_wxyz / np.linalg.norm(quaternions_wxyz, axis=1, keepdims=True)
    w, vector = unit[:, None, :1], unit[:, None, 1:]
    axes = np.asarray(sigmas, float)[:, :, None] * np.eye(3)
    axes = axes + 2 * np.cross(vector, np.cross(vector, axes) + w * axes)
    covariance = axes.transpose(0, 2, 1) @ axes
    return np.column_stack([positions, opacities, covariance[:, *np.triu_indices(3)]])


def random_splats(
    count,
    *,
    seed,
    sh_degree=0,
    color_mode=ColorMode.SH,
    sigma_range=(0.01, 0.15),
    opacity_range=(0.05, 1.0),
    geometry_dtype=np.float32,
    color_dtype=np.float32,
    antialiased=False,
):
    """Anisotropic, randomly turned splats whose centres fill the cube from -1 to 1."""
    rng = np.random.default_rng(seed)
    geometry = geometry_rows(
        positions=rng.uniform(-1, 1, (count, 3)),
        opacities=rng.uniform(*opacity_range, count),
        sigmas=np.exp(rng.uniform(*np.log(sigma_range), (count, 3))),
        quaternions_wxyz=rng.normal(size=(count, 4)),
    )
    if color_mode == ColorMode.RGB:
        color = rng.uniform(0, 1, (count, 3))
    else:
        higher_columns = 3 * (sh_degree + 1) ** 2 - 3
        color = np.hstack(
            [rng.uniform(-1.8, 1.8, (count, 3)), rng.normal(0, 0.25, (count, higher_columns))]
        )
    return Splats(
        np.ascontiguousarray(geometry, geometry_dtype),
        np.ascontiguousarray(color, color_dtype),
        ColorMode(color_mode),
        antialiased,
    )


def front_view(width, height):
    """Looks along +z from (0, 0, -4), and sees the whole cube from -1 to 1."""
    world_to_camera = np.eye(4)
    world_to_camera[2, 3] = 4
    focal = 1.4 * min(width, height)
    return View(width, height, focal, focal, width / 2, height / 2, world_to_camera)
