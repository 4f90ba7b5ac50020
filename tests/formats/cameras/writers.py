"""Writes named views in other tools' formats, sharing no code with the readers."""

import json
import math
import struct

import numpy as np

from splatserve.scene.camera import View


def posed(quaternion_wxyz, translation):
    w, x, y, z = np.divide(quaternion_wxyz, np.linalg.norm(quaternion_wxyz))
    tx, ty, tz = translation
    return np.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y), tx],
            [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x), ty],
            [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y), tz],
            [0, 0, 0, 1],
        ]
    )


VIEW = View(90, 60, 70.0, 70.0, 45.0, 30.0, posed((0.9, 0.2, -0.3, 0.15), (0.3, -0.2, 4)))


def opengl(view):
    camera_to_world = np.linalg.inv(view.world_to_camera)
    camera_to_world[:, 1:3] *= -1
    return camera_to_world


def save(path, document):
    path.write_text(json.dumps(document, indent=1, default=np.ndarray.tolist))
    return path


def native(folder, views):
    return save(folder / "views.json", [vars(view) for view in views.values()])


def inria(folder, views):
    entries = [
        {
            "id": index,
            "img_name": name,
            **{key: getattr(view, key) for key in ("width", "height", "fx", "fy")},
            "position": np.linalg.inv(view.world_to_camera)[:3, 3],
            "rotation": view.world_to_camera[:3, :3].T,
        }
        for index, (name, view) in enumerate(views.items())
    ]
    return save(folder / "cameras.json", entries)


def nerfstudio(folder, views, **extra):
    frames = [
        {"file_path": name, "transform_matrix": opengl(view), "fl_x": view.fx, "fl_y": view.fy}
        | {"cx": view.cx, "cy": view.cy, "w": float(view.width), "h": float(view.height)}
        for name, view in views.items()
    ]
    return save(folder / "transforms.json", {"frames": frames, **extra})


def instant_ngp(folder, views, **extra):
    first = next(iter(views.values()))
    frames = [{"file_path": name, "transform_matrix": opengl(v)} for name, v in views.items()]
    angle = 2 * math.atan(first.width / 2 / first.fx)
    top = {"camera_angle_x": angle, "w": first.width, "h": first.height, "frames": frames}
    return save(folder / "transforms.json", top | extra)


def camera_path(folder, views, **extra):
    first = next(iter(views.values()))
    entries = [
        {
            "camera_to_world": opengl(view).ravel(),
            "fov": math.degrees(2 * math.atan(view.height / 2 / view.fy)),
            "aspect": 1,
        }
        for view in views.values()
    ]
    top = {"render_width": first.width, "render_height": first.height, "fps": 24}
    return save(folder / "camera_path.json", top | {"camera_path": entries} | extra)


def colmap_text(folder, views, model="PINHOLE", parameters=None):
    cameras, images = ["# Camera list"], [f"# Number of images: {len(views)}"]
    for index, name, view, pose in _colmap_rows(views):
        numbers = parameters or (view.fx, view.fy, view.cx, view.cy)
        cameras.append(" ".join(map(str, [index, model, view.width, view.height, *numbers])))
        images += [" ".join(map(str, [index, *pose, index, name])), "1.5 2.5 -1 " * (index % 2 * 4)]
    (folder / "cameras.txt").write_text("\n".join(cameras) + "\n")
    (folder / "images.txt").write_text("\n".join(images) + "\n")
    return folder


def colmap_binary(folder, views, model=1, parameters=None):
    cameras = images = struct.pack("<Q", len(views))
    for index, name, view, pose in _colmap_rows(views):
        numbers = parameters or (view.fx, view.fy, view.cx, view.cy)
        size = view.width, view.height
        cameras += struct.pack(f"<IiQQ{len(numbers)}d", index, model, *size, *numbers)
        images += struct.pack("<I7dI", index, *pose, index) + name.encode() + b"\0"
        images += struct.pack("<Qddq", 1, 1.5, 2.5, -1)
    (folder / "cameras.bin").write_bytes(cameras)
    (folder / "images.bin").write_bytes(images)
    return folder


def _colmap_rows(views):
    """Backwards, and with gaps in the ids. The rotations must be under half a turn."""
    for index, (name, view) in reversed(list(enumerate(views.items()))):
        r = view.world_to_camera
        w = math.sqrt(1 + r[0, 0] + r[1, 1] + r[2, 2]) / 2
        xyz = np.array([r[2, 1] - r[1, 2], r[0, 2] - r[2, 0], r[1, 0] - r[0, 1]]) / (4 * w)
        yield 3 * index + 1, name, view, [w, *xyz.tolist(), *r[:3, 3].tolist()]


WRITERS = (native, inria, nerfstudio, instant_ngp, camera_path, colmap_text, colmap_binary)
