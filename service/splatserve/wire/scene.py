"""The messages of scene.proto."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from google.protobuf.message import Message
from numpy.typing import ArrayLike

from splatserve.scene import limits
from splatserve.scene.camera import Camera
from splatserve.scene.choices import Evaluation, Order, Shutter
from splatserve.scene.errors import InvalidArgumentError, LimitExceededError, within
from splatserve.scene.foreground import giving_way
from splatserve.scene.ftheta import FTheta
from splatserve.scene.info import Bounds
from splatserve.scene.inputs import NO_TENSORS
from splatserve.scene.lens import Lens
from splatserve.scene.request import Instance, RenderOptions, Scene
from splatserve.scene.values import IDENTITY, vector3
from splatserve.v1 import scene_pb2
from splatserve.wire.tensors import read_tensors, write_tensors

_LENSES = {
    Lens.PINHOLE: scene_pb2.LENS_PINHOLE,
    Lens.FISHEYE: scene_pb2.LENS_FISHEYE,
    Lens.ORTHOGRAPHIC: scene_pb2.LENS_ORTHOGRAPHIC,
    Lens.EQUIRECTANGULAR: scene_pb2.LENS_EQUIRECTANGULAR,
    Lens.FTHETA: scene_pb2.LENS_FTHETA,
}
_SHUTTERS = {
    Shutter.GLOBAL: scene_pb2.SHUTTER_GLOBAL,
    Shutter.TOP_TO_BOTTOM: scene_pb2.SHUTTER_TOP_TO_BOTTOM,
    Shutter.BOTTOM_TO_TOP: scene_pb2.SHUTTER_BOTTOM_TO_TOP,
    Shutter.LEFT_TO_RIGHT: scene_pb2.SHUTTER_LEFT_TO_RIGHT,
    Shutter.RIGHT_TO_LEFT: scene_pb2.SHUTTER_RIGHT_TO_LEFT,
}
_EVALUATIONS = {Evaluation.EWA: scene_pb2.EVALUATION_EWA, Evaluation.RAY: scene_pb2.EVALUATION_RAY}
_ORDERS = {Order.DEPTH: scene_pb2.ORDER_DEPTH, Order.DISTANCE: scene_pb2.ORDER_DISTANCE}

_LONGEST_LIST = 1024

_Member = TypeVar("_Member")


def read_scene(message: scene_pb2.Scene) -> Scene:
    check_count(len(message.instances), limits.MAX_INSTANCES, "instances")
    instances = []
    for index, instance in enumerate(giving_way(message.instances)):
        with within(f"instances[{index}]"):
            instances.append(_read_instance(instance))
    return Scene(instances)


def write_scene(scene: Scene) -> scene_pb2.Scene:
    require_names(scene)
    return scene_pb2.Scene(instances=map(_write_instance, scene.instances))


def require_names(scene: Scene) -> None:
    for index, instance in enumerate(scene.instances):
        if not isinstance(instance.model, str):
            raise InvalidArgumentError(
                "must be a name, since a server cannot read this program's files or arrays; "
                "store the model with client.models.upload, or render it here with a Renderer",
                f"instances[{index}].model",
            )


def read_bounds(message: scene_pb2.Bounds) -> Bounds:
    return Bounds(*(vector3(read_list(getattr(message, x), x), x) for x in ("lower", "upper")))


def write_bounds(bounds: Bounds) -> scene_pb2.Bounds:
    return scene_pb2.Bounds(lower=bounds.lower, upper=bounds.upper)


def _read_instance(message: scene_pb2.Instance) -> Instance:
    given = _given_fields(message)
    given["model"] = message.model
    if "crop" in given:
        with within("crop"):
            given["crop"] = read_bounds(message.crop)
    if "inputs" in given:
        given["inputs"] = read_tensors(message.inputs, "inputs")
    return Instance(**given)


def _write_instance(instance: Instance) -> scene_pb2.Instance:
    placed = instance.model_to_world is not IDENTITY
    return scene_pb2.Instance(
        model=str(instance.model),
        model_to_world=_flat(instance.model_to_world) if placed else None,
        end_model_to_world=_flat(instance.end_model_to_world),
        time_offset_seconds=instance.time_offset_seconds,
        speed=instance.speed,
        splat_scale=instance.splat_scale,
        opacity_scale=instance.opacity_scale,
        max_sh_degree=instance.max_sh_degree,
        crop=None if instance.crop is None else write_bounds(instance.crop),
        id=instance.id,
        inputs=None if instance.inputs is NO_TENSORS else write_tensors(instance.inputs),
    )


def read_camera(message: scene_pb2.Camera) -> Camera:
    given = _given_fields(message)
    for side, other in (("width", "height"), ("height", "width")):
        if other in given and side not in given:
            raise InvalidArgumentError(f"must be given along with {other}", side)
    if "lens" in given:
        given["lens"] = read_enum(message.lens, _LENSES, "lens")
    if "shutter" in given:
        given["shutter"] = read_enum(message.shutter, _SHUTTERS, "shutter")
    if "ftheta" in given:
        with within("ftheta"):
            given["ftheta"] = FTheta(**{"max_angle_degrees": 0.0} | _given_fields(message.ftheta))
    return Camera(**given)


def write_camera(camera: Camera) -> scene_pb2.Camera:
    rolls = camera.shutter is not Shutter.GLOBAL
    return scene_pb2.Camera(
        width=camera.width,
        height=camera.height,
        fx=camera.fx,
        fy=camera.fy,
        cx=camera.cx,
        cy=camera.cy,
        fov_y_degrees=camera.fov_y_degrees,
        world_to_camera=_flat(camera.world_to_camera),
        eye=_flat(camera.eye),
        target=_flat(camera.target),
        up=_flat(camera.up),
        lens=_LENSES[camera.lens],
        distortion=_flat(camera.distortion),
        ftheta=None if camera.ftheta is None else _write_ftheta(camera.ftheta),
        shutter=_SHUTTERS[camera.shutter] if rolls else scene_pb2.SHUTTER_UNSPECIFIED,
        end_world_to_camera=_flat(camera.end_world_to_camera),
        azimuth_degrees=camera.azimuth_degrees,
        elevation_degrees=camera.elevation_degrees,
        distance_scale=None if camera.distance_scale == 1 else camera.distance_scale,
    )


def _write_ftheta(ftheta: FTheta) -> scene_pb2.FTheta:
    return scene_pb2.FTheta(
        max_angle_degrees=ftheta.max_angle_degrees,
        angle_to_radius=_flat(ftheta.angle_to_radius),
        radius_to_angle=_flat(ftheta.radius_to_angle),
        linear_cde=_flat(ftheta.linear_cde),
    )


def read_options(message: scene_pb2.RenderOptions) -> RenderOptions:
    given = _given_fields(message)
    if "evaluation" in given:
        given["evaluation"] = read_enum(message.evaluation, _EVALUATIONS, "evaluation")
    if "order" in given:
        given["order"] = read_enum(message.order, _ORDERS, "order")
    return RenderOptions(**given)


def write_options(options: RenderOptions) -> scene_pb2.RenderOptions:
    return scene_pb2.RenderOptions(
        background=_flat(options.background),
        near=options.near,
        far=options.far,
        dilation=options.dilation,
        supersampling=None if options.supersampling == 1 else options.supersampling,
        antialiased=options.antialiased,
        detail_pixels=options.detail_pixels,
        splat_budget=options.splat_budget,
        evaluation=_EVALUATIONS[options.evaluation]
        if options.evaluation
        else scene_pb2.EVALUATION_UNSPECIFIED,
        order=_ORDERS[options.order] if options.order else scene_pb2.ORDER_UNSPECIFIED,
    )


def check_count(count: int, limit: int, field: str) -> None:
    """Refuses an overlong list before time is spent on its items."""
    if count > limit:
        raise LimitExceededError(f"must be at most {limit}, not {count}", field)


def read_list(values: Sequence[Any], field: str) -> list[Any]:
    """Reads a list that should be short. Copying millions of items would stall every thread."""
    if len(values) > _LONGEST_LIST:
        raise InvalidArgumentError(f"must be a short list, not {len(values):,} items", field)
    return list(values)


def _given_fields(message: Message) -> dict[str, Any]:
    """The fields that the sender set, so that the scene type's defaults fill in the rest."""
    return {
        field.name: read_list(value, field.name) if _is_list(value) else value
        for field, value in message.ListFields()
    }


def _is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _flat(values: ArrayLike | None) -> Iterable[float] | None:
    return None if values is None else np.ravel(values).tolist()


def read_enum(number: int, numbers: Mapping[_Member, int], field: str) -> _Member:
    """Protobuf lets any number through, such as one from a newer version of the contract."""
    for member, known in numbers.items():
        if known == number:
            return member
    choices = ", ".join(f"{known} ({member})" for member, known in numbers.items())
    raise InvalidArgumentError(f"must be one of {choices}, not {number}", field)
