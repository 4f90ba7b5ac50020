"""The camera, projection and time, in the form that generators were exported for."""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from splatserve.generators.signature import Input, Role
from splatserve.scene.camera import View
from splatserve.scene.errors import ModelError, quoted
from splatserve.scene.framing import resolve_view
from splatserve.scene.info import Bounds
from splatserve.scene.settings import ModelSettings, TimeMode
from splatserve.scene.splats import DEFAULT_UP
from splatserve.scene.values import IDENTITY, Float64s

DURATION_KEY = "duration_seconds"


@dataclass(frozen=True, eq=False)
class Situation:
    """Everything that a generator's inputs are made from."""

    view: View
    model_to_world: ArrayLike
    near: float
    far: float
    time_seconds: float


_TEN_UNITS_BACK = np.array([[1.0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 10], [0, 0, 0, 1]])

# For runs that no request asked for: a wide view of the origin, from ten units away.
TRIAL = Situation(
    view=View(1024, 1024, 512.0, 512.0, 512.0, 512.0, _TEN_UNITS_BACK),
    model_to_world=IDENTITY,
    near=0.01,
    far=math.inf,
    time_seconds=0.0,
)


@dataclass(frozen=True)
class Timeline:
    """Turns seconds into a generator's time input."""

    duration_seconds: float = 1.0
    mode: TimeMode = TimeMode.LOOP

    def value(self, time_seconds: float, dtype: np.dtype[Any]) -> float:
        limits = np.finfo(dtype)
        match self.mode:
            case TimeMode.RAW:
                return min(max(time_seconds, float(limits.min)), float(limits.max))
            case TimeMode.LOOP:
                elapsed_seconds = time_seconds % self.duration_seconds
            case TimeMode.CLAMP:
                elapsed_seconds = max(0.0, time_seconds)
        # Narrowing can round up to 1, which some models show as their first frame.
        return min(elapsed_seconds / self.duration_seconds, 1.0 - float(limits.epsneg))


def detect_duration(settings: ModelSettings, metadata: Mapping[str, str]) -> tuple[float, str]:
    """The duration in seconds, and where it came from."""
    if settings.duration_seconds is not None:
        return settings.duration_seconds, "the settings"
    if DURATION_KEY not in metadata:
        return Timeline.duration_seconds, "the default"
    try:
        duration_seconds = float(metadata[DURATION_KEY])
    except ValueError:
        duration_seconds = math.nan
    if not 0 < duration_seconds < math.inf:
        raise ModelError(
            f"the metadata entry {DURATION_KEY} must be a number greater than 0, "
            f"not {quoted(metadata[DURATION_KEY])}"
        )
    return duration_seconds, "the model's metadata"


def static_situation(settings: ModelSettings, roles: Set[Role]) -> Situation:
    """What a static generator, whose outputs depend on `roles`, is run for."""
    situation = replace(TRIAL, time_seconds=settings.static_time_seconds)
    if (camera := settings.static_camera) is not None:
        # The camera has a pose, so the bounds go unread.
        subject = Bounds((0, 0, 0), (0, 0, 0)), settings.up or DEFAULT_UP
        return replace(situation, view=resolve_view(camera, lambda: subject))
    if roles - {Role.TIME}:
        raise ModelError(
            "its splats depend on the camera, so the static mode needs one; add a setting such "
            "as static_camera = { eye = [0, 0, -3], target = [0, 0, 0] }"
        )
    return situation


def model_to_camera(situation: Situation) -> Float64s:
    """The transform without its scale, since models find the camera by transposing the rotation."""
    matrix: Float64s = situation.view.world_to_camera @ np.asarray(situation.model_to_world)
    matrix[:3] /= np.cbrt(abs(np.linalg.det(matrix[:3, :3])))
    return matrix


def camera_to_clip(situation: Situation) -> Float64s:
    """Looks down +z with y down; depth runs from 0 at near to 1 at far, and w is z."""
    view, near, far = situation.view, situation.near, situation.far
    depth_scale = 1.0 if math.isinf(far) else far / (far - near)
    return np.array(
        [
            [2 * view.fx / view.width, 0, 2 * view.cx / view.width - 1, 0],
            [0, 2 * view.fy / view.height, 2 * view.cy / view.height - 1, 0],
            [0, 0, depth_scale, -near * depth_scale],
            [0, 0, 1, 0],
        ]
    )


def feed(target: Input, situation: Situation, timeline: Timeline) -> NDArray[Any]:
    """The value of one input, in its shape and type. Matrices are column-major in memory."""
    tensor = target.tensor
    value: ArrayLike
    match target.role:
        case Role.CAMERA:
            value = model_to_camera(situation).T
        case Role.PROJECTION:
            value = camera_to_clip(situation).T
        case Role.TIME:
            value = timeline.value(situation.time_seconds, tensor.dtype)
    return np.array(value, tensor.dtype, order="C").reshape(tensor.shape)
