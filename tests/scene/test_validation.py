"""The request types check themselves, and name the field at fault."""

import math

import numpy as np
import pytest

from splatserve.scene import limits
from splatserve.scene.camera import Camera
from splatserve.scene.errors import InvalidArgumentError, LimitExceededError, quoted, within
from splatserve.scene.request import Encoding, Instance, Output, RenderOptions, Scene, Shot

TRANSLATION = np.array([[1, 0, 0, 4], [0, 1, 0, 5], [0, 0, 1, 6], [0, 0, 0, 1]])


@pytest.mark.parametrize(
    ("kind", "field", "value", "complaint"),
    [
        (Camera, "width", 0, "1 or more"),
        (Camera, "width", 1.5, "whole number"),
        (Camera, "width", 10**400, "finite"),
        (Camera, "height", True, "must be a number"),
        (Camera, "height", "720", "must be a number"),
        (Camera, "fx", 0, "greater than 0"),
        (Camera, "fy", math.inf, "finite"),
        (Camera, "cx", math.nan, "finite"),
        (Camera, "fov_y_degrees", 0, "between 0 and 180"),
        (Camera, "fov_y_degrees", 180, "between 0 and 180"),
        (Camera, "eye", (1, 2), "3 numbers, not 2"),
        (Camera, "target", ("a", "b", "c"), "3 numbers"),
        (Camera, "up", (0, 0, 0), "direction"),
        (Camera, "world_to_camera", np.eye(3), "16 numbers, not 9"),
        (Camera, "world_to_camera", [[1, 0], [0]], "16 numbers"),
        (Camera, "world_to_camera", np.diag([1, math.nan, 1, 1]), "number 5 is nan"),
        (Camera, "world_to_camera", np.diag([1, 0, 1, 1]), "singular"),
        (Camera, "world_to_camera", TRANSLATION.T, "transposed"),
        (Instance, "model", "", "model's name"),
        (Scene, "instances", [], "at least one"),
        (RenderOptions, "background", (255, 0, 0), "within 0..1"),
        (RenderOptions, "near", 0, "greater than 0"),
        (RenderOptions, "far", 0.01, "exceed near"),
        (RenderOptions, "far", math.nan, "finite"),
        (RenderOptions, "dilation", -0.1, "0 or more"),
        (Output, "encoding", "bmp", "jpeg, png, webp, raw"),
        (Output, "quality", 101, "from 1 to 100"),
        (Shot, "time_seconds", math.nan, "finite"),
    ],
)
def test_a_bad_value_is_refused_by_field(kind, field, value, complaint):
    with pytest.raises(InvalidArgumentError, match=complaint) as caught:
        kind(**{field: value})
    assert caught.value.field == field


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"fx": 500, "fov_y_degrees": 50}, "fov_y_degrees: .* not both"),
        ({"eye": (0, 0, 1), "world_to_camera": np.eye(4)}, "eye: .* not both"),
        ({"eye": (1, 2, 3), "target": np.array([1, 2, 3])}, "target: must differ"),
    ],
)
def test_camera_fields_that_conflict_are_refused(fields, message):
    with pytest.raises(InvalidArgumentError, match=message):
        Camera(**fields)


def test_a_singular_placement_is_refused():
    with pytest.raises(InvalidArgumentError, match="model_to_world: is singular"):
        Instance("model", model_to_world=np.diag([0, 0, 0, 1]))


@pytest.mark.parametrize(
    ("build", "limit"),
    [
        (lambda side: Camera(width=side, height=1), limits.MAX_IMAGE_SIDE),
        (lambda height: Camera(width=8192, height=height), limits.MAX_PIXELS // 8192),
        (lambda count: Scene([Instance("model")] * count), limits.MAX_INSTANCES),
    ],
)
def test_each_limit_is_accepted_and_one_more_is_not(build, limit):
    build(limit)
    with pytest.raises(LimitExceededError):
        build(limit + 1)


def test_equal_cameras_compare_and_hash_alike_however_they_are_spelt():
    nested = Camera(width=np.int32(64), world_to_camera=TRANSLATION)
    flat = Camera(width=64.0, world_to_camera=TRANSLATION.ravel().tolist())
    assert len({nested, flat}) == 1
    assert type(flat.width) is int


def test_an_encoding_may_be_given_by_name():
    assert Output("png").encoding is Encoding.PNG


def test_nested_errors_carry_the_whole_field_path():
    with pytest.raises(InvalidArgumentError) as caught, within("shots[2]"), within("camera"):
        Camera(width=0)
    assert str(caught.value).startswith("shots[2].camera.width: must be")


def test_quoted_text_is_one_short_line():
    assert quoted("a\nb\x1b") == r"'a\nb\x1b'"
    assert len(quoted("x" * 1000)) == 80
