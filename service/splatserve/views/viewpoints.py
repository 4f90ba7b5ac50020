"""Viewpoints that take no looking: of a box, of a pinned camera, and of a whole scene."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from splatserve.scene.camera import Camera
from splatserve.scene.foreground import giving_way
from splatserve.scene.info import Bounds, ModelInfo
from splatserve.scene.request import Instance
from splatserve.scene.values import IDENTITY, Float64s, Vector3, unit
from splatserve.scene.viewpoint import Viewpoint
from splatserve.views import bearings
from splatserve.views.bounds import center_of, corners_of, enclosing, transformed, union
from splatserve.views.framing import resolve_view

# These directions point to the cells on one half of the surface of a 5x5x5 cube.
HULL_DIRECTIONS = np.array(
    [x for x in itertools.product(range(-2, 3), repeat=3) if x > (0, 0, 0) and 2 in map(abs, x)]
)

_LEVEL = math.sin(math.radians(10))


def around_box(bounds: Bounds, up: ArrayLike) -> Viewpoint:
    """Shows the whole box from the usual side."""
    axes = bearings.orientation_at(unit(up), bearings.USUAL_AZIMUTH, bearings.USUAL_ELEVATION)
    return _around(corners_of(bounds), axes[2], Viewpoint.of(-axes[2], (0, 0, 0), up))


def around_boxes(parts: Sequence[tuple[Instance, ModelInfo]]) -> Viewpoint:
    """Shows the world's box around all instances, with the first one's up."""
    boxes = [transformed(info.bounds, each.model_to_world) for each, info in parts]
    first, info = parts[0]
    return around_box(union(*boxes), unit(np.asarray(first.model_to_world)[:3, :3] @ info.up))


def of_instance(instance: Instance, info: ModelInfo) -> Viewpoint:
    """Returns what a description alone tells of an instance's viewpoint, in its model's frame."""
    viewpoint = info.viewpoint or around_box(info.bounds, info.up)
    if instance.crop is None:
        return viewpoint
    kept = corners_of(info.bounds).clip(instance.crop.lower, instance.crop.upper)
    return of_part(viewpoint, kept)


def of_part(whole: Viewpoint, outline: Float64s) -> Viewpoint:
    """Shows a part of a model as an object, from the side that the whole is seen from."""
    forward = np.subtract(whole.target, whole.eye)
    if whole.inside:
        up = unit(whole.up)
        azimuth, _ = bearings.bearing_of(center_of(enclosing(outline)) - whole.eye, up)
        forward = bearings.orientation_at(up, azimuth, bearings.USUAL_ELEVATION)[2]
    return _around(outline, unit(forward), whole)


def of_scene(parts: Sequence[tuple[Instance, Viewpoint, Bounds]]) -> Viewpoint:
    """Joins the viewpoints of instances, each in its model's frame and with its model's bounds.

    Objects are shown together, from the first one's side. A place is shown from inside, facing
    the objects in it.
    """
    if len(parts) == 1:
        return moved(parts[0][1], parts[0][0].model_to_world)
    outlines = [
        _moved_points(view.outline or corners_of(bounds), instance.model_to_world)
        for instance, view, bounds in giving_way(parts)
        if not view.inside
    ]
    instance, view, _ = next((part for part in parts if part[1].inside), parts[0])
    leader = moved(view, instance.model_to_world)
    if not outlines:
        return leader
    points = np.concatenate(outlines)
    if leader.inside:
        target = center_of(enclosing(points))
        return replace(leader, target=tuple(target)) if (target != leader.eye).any() else leader
    heights = points @ HULL_DIRECTIONS.T
    return of_part(leader, points[np.union1d(heights.argmin(axis=0), heights.argmax(axis=0))])


def of_camera(camera: Camera, bounds: Bounds, up: Vector3) -> Viewpoint:
    """Returns the viewpoint that gives a posed camera's picture. `up` is the model's."""
    view = resolve_view(camera, lambda: around_box(bounds, up))
    right, down, forward, eye = np.linalg.inv(view.world_to_camera)[:3].T
    right, forward = unit(right), unit(forward)
    # Orbits go about the model's up, unless the camera is rolled against it.
    level = np.array(up if camera.up is None else camera.up, np.float64)
    level -= (level @ right) * right
    axis = unit(level if level @ down < -1e-3 else -down)
    ahead = max((center_of(bounds) - eye) @ forward, math.dist(bounds.lower, bounds.upper) / 10)
    among = (eye > bounds.lower).all() and (eye < bounds.upper).all()
    return replace(
        Viewpoint.of(eye, camera.target or eye + (ahead or 1) * forward, axis),
        fov_y_degrees=math.degrees(2 * math.atan(view.height / (2 * view.fy))),
        inside=bool(among and abs(forward @ axis) < _LEVEL),
    )


def as_setting(viewpoint: Viewpoint) -> str:
    """Returns the line of a settings file that pins the view of the default camera."""
    eye = np.linalg.inv(resolve_view(Camera(), lambda: viewpoint).world_to_camera)[:3, 3]
    # These digits place a camera to within a pixel, however far it is from the origin.
    decimals = 4 - math.floor(math.log10(math.dist(eye, viewpoint.target)))
    fields = {
        "eye": eye.round(decimals),
        "target": np.round(viewpoint.target, decimals),
        "up": np.round(viewpoint.up, 4),
        "fov_y_degrees": np.round(viewpoint.fov_y_degrees, 2),
    }
    table = ", ".join(f"{key} = {(value + 0.0).tolist()}" for key, value in fields.items())
    return f"default_camera = {{ {table} }}"


def moved(viewpoint: Viewpoint, transform: ArrayLike) -> Viewpoint:
    """Takes a viewpoint into another frame, by a 4x4 matrix."""
    if transform is IDENTITY:
        return viewpoint
    points = [viewpoint.eye, viewpoint.target, *viewpoint.outline]
    eye, target, *outline = map(tuple, _moved_points(points, transform).tolist())
    up = unit(np.asarray(transform)[:3, :3] @ viewpoint.up)
    return replace(viewpoint, eye=eye, target=target, up=tuple(up), outline=tuple(outline))


def _around(outline: Float64s, forward: Float64s, like: Viewpoint) -> Viewpoint:
    bounds = enclosing(outline)
    target = center_of(bounds)
    # Only the eye's direction counts, but it must not round to the target.
    distance = max(math.dist(bounds.lower, bounds.upper), 1e-3 * np.abs(target).max(), 1e-3)
    viewpoint = Viewpoint.of(target - distance * forward, target, like.up, outline)
    return replace(viewpoint, up_reason=like.up_reason)


def _moved_points(points: ArrayLike, transform: ArrayLike) -> Float64s:
    matrix = np.asarray(transform, np.float64)
    moved: Float64s = np.asarray(points) @ matrix[:3, :3].T + matrix[:3, 3]
    return moved
