"""Comparing pictures, and loading the ones that other renderers made."""

import json
import math

import numpy as np
import PIL.Image

from splatserve.scene.camera import View
from splatserve.scene.splats import Splats
from tests.support.scenes import geometry_rows


def psnr(a, b):
    """Peak signal-to-noise ratio of two 8-bit pictures in decibels; infinite if they are equal."""
    a, b = np.asarray(a), np.asarray(b)
    assert a.shape == b.shape, f"shapes differ: {a.shape} and {b.shape}"
    assert a.dtype == b.dtype == np.uint8, f"expected uint8, not {a.dtype} and {b.dtype}"
    mean_square = np.mean((a.astype(float) - b) ** 2)
    return 10 * math.log10(255**2 / mean_square) if mean_square else math.inf


def load_frame(test_data, name):
    """A view and its picture. A variant, such as `playbot_31k.white`, shares its base's view."""
    folder = test_data / "frames"
    camera = json.loads((folder / f"{name.partition('.')[0]}.json").read_text())
    camera["world_to_camera"] = np.reshape(camera["world_to_camera"], (4, 4))
    with PIL.Image.open(folder / f"{name}.png") as picture:
        return View(**camera), np.array(picture.convert("RGB"))


def load_gsplat_case(test_data, name):
    """The splats, view and premultiplied float RGBA picture of `tiny_case` or `basic_case`."""
    tensors = _read_safetensors(test_data / "gsplat" / f"{name}.safetensors")
    geometry = geometry_rows(
        positions=tensors["means"],
        opacities=1 / (1 + np.exp(-tensors["opacities"])),
        sigmas=np.exp(tensors["scales"]),
        quaternions_wxyz=tensors["quats"],
    )
    splats = Splats(
        np.ascontiguousarray(geometry, np.float32), tensors["coeffs"].reshape(len(geometry), -1)
    )
    world_to_camera = np.eye(4)
    world_to_camera[:3, 3] = (-0.123, -0.456, 8)
    return splats, View(123, 82, 61.5, 61.5, 61.5, 41.0, world_to_camera), tensors["out_img"]


def _read_safetensors(path):
    data = path.read_bytes()
    body_start = 8 + int.from_bytes(data[:8], "little")
    tensors = {}
    for name, entry in json.loads(data[8:body_start]).items():
        assert entry["dtype"] == "F32"
        start, end = (body_start + offset for offset in entry["data_offsets"])
        tensors[name] = np.frombuffer(data[start:end], "<f4").reshape(entry["shape"]).copy()
    return tensors
