"""The parameter tables and codes that both back ends' kernels read; see kernels/common."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from splatserve.backends.interface import Draw
from splatserve.device.splats import DeviceSplats
from splatserve.scene.camera import View
from splatserve.scene.request import RenderOptions
from splatserve.scene.splats import ColorMode

FRAME_PARAMS = np.dtype(
    [
        ("width", np.uint32),
        ("height", np.uint32),
        ("fx", np.float32),
        ("fy", np.float32),
        ("cx", np.float32),
        ("cy", np.float32),
        ("min_slope", np.float32, 2),
        ("max_slope", np.float32, 2),
        ("near", np.float32),
        ("far", np.float32),
        ("dilation", np.float32),
        ("background", np.float32, 3),
    ]
)
INSTANCE_PARAMS = np.dtype(
    [
        ("model_to_camera", np.float32, 12),
        ("eye_in_model", np.float32, 3),
        ("antialiased", np.uint32),
    ]
)
ELEMENT_TYPES = {
    np.dtype(name): code for code, name in enumerate(("float32", "float16", "int8", "uint8"))
}
PLAIN_RGB = -1

# How far beyond each edge, as a share of the image, splats are linearised where they really are.
_GUARD_BAND = 0.15


def shading_code(splats: DeviceSplats) -> int:
    return splats.sh_degree if splats.color_mode is ColorMode.SH else PLAIN_RGB


def frame_params(view: View, options: RenderOptions) -> NDArray[np.void]:
    axes = ((view.width, view.cx, view.fx), (view.height, view.cy, view.fy))
    min_slope = [(-_GUARD_BAND * size - centre) / focal for size, centre, focal in axes]
    max_slope = [((1 + _GUARD_BAND) * size - centre) / focal for size, centre, focal in axes]
    intrinsics = (view.width, view.height, view.fx, view.fy, view.cx, view.cy)
    settings = (options.near, options.far, options.dilation, options.background)
    return np.array([(*intrinsics, min_slope, max_slope, *settings)], FRAME_PARAMS)


def instance_params(view: View, options: RenderOptions, draws: Sequence[Draw]) -> NDArray[np.void]:
    # Composed in float64, so that a camera and a model both far from the origin lose nothing.
    model_to_world = np.array([draw.instance.model_to_world for draw in draws]).reshape(-1, 4, 4)
    model_to_camera = view.world_to_camera @ model_to_world
    eye_in_world = np.linalg.inv(view.world_to_camera)[:, 3]
    table = np.empty(len(draws), INSTANCE_PARAMS)
    table["model_to_camera"] = model_to_camera[:, :3].reshape(-1, 12)
    table["eye_in_model"] = (np.linalg.inv(model_to_world) @ eye_in_world)[:, :3]
    table["antialiased"] = [
        draw.splats.antialiased if options.antialiased is None else options.antialiased
        for draw in draws
    ]
    return table
