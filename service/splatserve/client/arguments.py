"""The shorthands that the client's calls accept, turned into scene types."""

import itertools
from collections.abc import Iterable, Sequence
from typing import TypeVar

from splatserve.scene import limits
from splatserve.scene.camera import Camera
from splatserve.scene.errors import InvalidArgumentError, LimitExceededError, quoted, within
from splatserve.scene.occluder import Occluder
from splatserve.scene.request import Instance, Scene, Shot
from splatserve.scene.values import positive

SceneLike = str | Instance | Sequence[str | Instance] | Scene

_Value = TypeVar("_Value")

# gRPC's deadlines overflow somewhere past this, and then count as having passed.
_LONGEST_TIMEOUT_SECONDS = 1e8


def as_scene(scene: SceneLike) -> Scene:
    if isinstance(scene, Scene):
        scene = scene.instances
    elif isinstance(scene, str) or not isinstance(scene, Sequence):
        scene = [scene]
    with within("scene"):
        instances = []
        for index, item in enumerate(scene):
            with within(f"instances[{index}]"):
                instances.append(item if isinstance(item, Instance) else Instance(item))
        return Scene(instances)


def as_shots(shots: Iterable[Shot]) -> list[Shot]:
    taken = _as_list(shots, Shot, limits.MAX_SHOTS, "shots")
    for index, shot in enumerate(taken):
        _of_type(shot.camera, Camera, f"shots[{index}].camera")
    return taken


def as_cameras(cameras: Iterable[Camera]) -> list[Camera]:
    return _as_list(cameras, Camera, limits.MAX_BATCH_CAMERAS, "cameras")


def as_occluders(occluders: Iterable[Occluder | None] | None) -> list[Occluder | None]:
    if occluders is None:
        return []
    return [
        None if item is None else _of_type(item, Occluder, f"occluders[{index}]")
        for index, item in enumerate(
            _taken(occluders, Occluder, limits.MAX_BATCH_CAMERAS, "occluders")
        )
    ]


def or_default(value: _Value | None, cls: type[_Value], field: str) -> _Value:
    return cls() if value is None else _of_type(value, cls, field)


def as_timeout(timeout_seconds: float | None, default: float | None = None) -> float | None:
    if timeout_seconds is None:
        return default
    return min(positive(timeout_seconds, "timeout_seconds"), _LONGEST_TIMEOUT_SECONDS)


def _as_list(values: Iterable[object], cls: type[_Value], most: int, field: str) -> list[_Value]:
    taken = _taken(values, cls, most, field)
    return [_of_type(value, cls, f"{field}[{index}]") for index, value in enumerate(taken)]


def _taken(values: Iterable[object], cls: type, most: int, field: str) -> list[object]:
    if not isinstance(values, Iterable):
        raise InvalidArgumentError(f"must be a list of splatserve.{cls.__name__}", field)
    taken = list(itertools.islice(values, most + 1))  # `values` may be endless
    if len(taken) > most:
        raise LimitExceededError(f"must be at most {most}", field)
    return taken


def _of_type(value: object, cls: type[_Value], field: str) -> _Value:
    if not isinstance(value, cls):
        raise InvalidArgumentError(
            f"must be a splatserve.{cls.__name__}, not {quoted(value)}", field
        )
    return value
