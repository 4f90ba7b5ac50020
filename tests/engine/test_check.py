from dataclasses import replace

import numpy as np
import onnx
import pytest

from splatserve import SplatArrays, write_generator
from splatserve.engine.check import check_model
from splatserve.engine.engine import Engine
from splatserve.scene.splats import ColorMode
from tests.support import lookalikes
from tests.support.onnx_models import build_generator, build_late_failure, save_model
from tests.support.scenes import random_splats

SOUND = random_splats(2000, seed=1, color_mode=ColorMode.RGB, sigma_range=(0.01, 0.06))
VARIANCES = [4, 7, 9]
SCALES = np.sqrt(SOUND.geometry[:, VARIANCES])


def altered(columns, values, dtype=np.float32):
    geometry = SOUND.geometry.copy()
    geometry[:, columns] = values
    return build_generator(replace(SOUND, geometry=geometry.astype(dtype)))


def with_covariance(*parts, dtype=np.float32):
    return altered(slice(4, 10), np.hstack(parts), dtype)


@pytest.fixture
def check(tmp_path):
    def check(model):
        path = save_model(model, tmp_path / "model.onnx")
        with Engine([path], backend="cpu") as engine:
            return check_model(engine, "model")

    return check


def flat_in_float16():
    discs = random_splats(2000, seed=2).geometry[:, :3]
    discs /= np.linalg.norm(discs, axis=1, keepdims=True)
    covariances = 1e-4 * (np.eye(3) - discs[:, :, None] * discs[:, None, :])
    return with_covariance(covariances[:, *np.triu_indices(3)], dtype=np.float16)


@pytest.mark.parametrize(
    "build",
    [
        lambda: lookalikes.four_dgs(2000, capacity=5000),
        lookalikes.scaffold,
        lambda: lookalikes.avatar(2000),
        lookalikes.static,
        lambda: lookalikes.padded_demo(capacity=5000),
        flat_in_float16,
    ],
    ids=["four_dgs", "scaffold", "avatar", "static", "padded_demo", "flat"],
)
def test_a_sound_model_raises_no_alarm(check, build):
    report = check(build())
    assert report.findings == ()
    assert all(0 < trial.visible <= trial.live <= trial.counted for trial in report.trials)


@pytest.mark.parametrize(
    ("model", "finding"),
    [
        (altered(3, 8 * SOUND.geometry[:, 3] - 4), "outside 0..1"),
        (with_covariance(SCALES, np.zeros((2000, 3))), "not a covariance"),
        (with_covariance(SCALES, np.tile([1, 0, 0], (2000, 1))), "square them"),
        (with_covariance(np.log(SCALES), SOUND.geometry[:, :3]), "not a covariance"),
        (altered(VARIANCES, SCALES), "square them"),
        (with_covariance(SOUND.geometry[:, 4:] * 1e-5, dtype=np.float16), "underflows float16"),
        (with_covariance(np.zeros((2000, 6))), "covariance is zero"),
        (altered(0, np.r_[np.nan, np.inf, SOUND.geometry[2:, 0]]), "2 of 2,000 rows hold NaN"),
        (altered(3, 0), "no splat has a positive opacity"),
        (build_generator(SOUND, count=0), "no rows are counted"),
        (build_generator(replace(SOUND, color=SOUND.color * 255)), "divide by 255"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_found_and_named(check, model, finding):
    (found,) = check(model).findings
    assert finding in found


def test_coarse_eight_bit_steps_are_not_taken_for_scales(check, tmp_path):
    random = np.random.default_rng(0)
    arrays = SplatArrays(
        positions=SOUND.geometry[:, :3],
        opacities=SOUND.geometry[:, 3],
        scales=np.exp(random.normal(-5, 1, (2000, 3))),
        quaternions_wxyz=random.normal(size=(2000, 4)),
        rgb=SOUND.color,
    )
    write_generator(tmp_path / "coarse.onnx", arrays, precision="uint8")
    (found,) = check(onnx.load(tmp_path / "coarse.onnx")).findings
    assert "underflows uint8" in found


def test_trials_span_the_duration_and_a_start_with_no_splats_is_no_mistake(check):
    metadata = {"duration_seconds": "8"}
    report = check(
        build_generator(SOUND, velocity=(0, 0, 0), count=0, count_per_time=1000, metadata=metadata)
    )
    assert report.findings == ()
    counts = {(trial.time_seconds, trial.counted) for trial in report.trials}
    assert counts >= {(0, 0), (2, 250), (4, 500), (6, 750)}
    assert {trial.azimuth_degrees for trial in report.trials} == {0, 120, 240}
    assert all(trial.inference_ms > 0 for trial in report.trials)


def test_a_run_that_fails_late_is_a_finding(check):
    report = check(build_late_failure(SOUND))
    (finding,) = report.findings
    assert finding.startswith("at 0.999 s, ")
    assert len(report.trials) == 4
