from dataclasses import replace

import numpy as np
import pytest
from onnx import helper

from splatserve.device.host import HostDevice, as_numpy
from splatserve.generators.feeds import TRIAL
from splatserve.generators.generator import Generator
from splatserve.generators.provider import choose_provider
from splatserve.generators.survey import survey
from splatserve.scene.errors import ModelError
from tests.support.onnx_models import (
    build_generator,
    build_late_failure,
    build_model,
    run_unbound,
    tensor,
)
from tests.support.scenes import random_splats

SPLATS = random_splats(200, seed=1, sh_degree=1)


def load(model):
    provider = choose_provider(HostDevice(), threads=1)
    return Generator(provider.open_session(model.SerializeToString()), provider)


def run_at(generator, time_seconds):
    generator.run(generator.feeds(replace(TRIAL, time_seconds=time_seconds)))


@pytest.mark.parametrize("geometry_dtype", [np.float32, np.float16])
@pytest.mark.parametrize("color_dtype", [np.float32, np.float16])
def test_every_run_writes_the_models_outputs_into_the_same_arrays(geometry_dtype, color_dtype):
    splats = random_splats(51, seed=2, geometry_dtype=geometry_dtype, color_dtype=color_dtype)
    model = build_generator(splats, velocity=(1, 2, 3))
    generator = load(model)
    geometry, color = as_numpy(generator.splats.geometry), as_numpy(generator.splats.color)
    for time_seconds in (0.25, 0.5):
        run_at(generator, time_seconds)
        expected = run_unbound(model, time=time_seconds)
        np.testing.assert_array_equal(geometry, expected.geometry, strict=True)
        np.testing.assert_array_equal(color, expected.color, strict=True)


def test_the_duration_in_the_metadata_stretches_time():
    metadata = {"duration_seconds": "4"}
    model = build_generator(
        SPLATS, velocity=(0, 0, 0), count=0, count_per_time=100, metadata=metadata
    )
    generator = load(model)
    run_at(generator, 5)
    assert as_numpy(generator.splats.count) == [25]


def test_shapes_that_the_model_leaves_open_come_from_a_trial_run():
    node = helper.make_node
    nodes = [
        node("Greater", ["opacity", "time"], ["kept"]),
        node("Compress", ["geometry", "kept"], ["gaussian"], axis=0),
        node("Compress", ["colors", "kept"], ["color"], axis=0),
    ]
    model = build_model(
        nodes,
        [tensor("time", np.float32, [])],
        [tensor(name, np.float32, ["rows", name]) for name in ("gaussian", "color")],
        {"geometry": SPLATS.geometry, "colors": SPLATS.color, "opacity": SPLATS.geometry[:, 3] + 1},
    )
    generator = load(model)
    run_at(generator, 0.5)
    np.testing.assert_array_equal(as_numpy(generator.splats.color), SPLATS.color)


def test_a_failed_run_is_a_model_error_and_the_next_one_works():
    generator = load(build_late_failure(SPLATS))
    with pytest.raises(ModelError, match=r"run failed.*Gather"):
        run_at(generator, 0.9)
    run_at(generator, 0.1)
    np.testing.assert_array_equal(as_numpy(generator.splats.geometry), SPLATS.geometry)


def test_the_survey_covers_the_motion_and_reports_the_largest_count():
    model = build_generator(SPLATS, velocity=(40, 0, 0), count=100, count_per_time=100)
    found = survey(load(model))
    assert found.splats == 175
    assert found.bounds.lower[0] == pytest.approx(-1, abs=0.2)
    assert found.bounds.upper[0] == pytest.approx(31, abs=0.2)


def test_the_survey_ignores_rows_beyond_the_count():
    geometry = SPLATS.geometry.copy()
    geometry[100:, :3] += 50
    found = survey(load(build_generator(replace(SPLATS, geometry=geometry), count=100)))
    assert max(found.bounds.upper) < 1.3


def test_the_survey_includes_splats_that_a_camera_dependent_model_hides():
    geometry = SPLATS.geometry.copy()
    geometry[geometry[:, 0] > 0, 3] = 0
    found = survey(load(build_generator(replace(SPLATS, geometry=geometry), camera_gain=0)))
    assert found.bounds.upper[0] > 0.9


@pytest.mark.parametrize(("count", "expected"), [(-5, 0), (0, 0), (np.int64(1 << 40), 200)])
def test_the_survey_clamps_the_count(count, expected):
    assert survey(load(build_generator(SPLATS, count=count))).splats == expected
