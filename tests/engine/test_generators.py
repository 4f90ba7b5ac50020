from dataclasses import replace

import numpy as np
import pytest

from splatserve.backends.cuda.backend import CudaBackend
from splatserve.engine.engine import Engine
from splatserve.scene import limits
from splatserve.scene.errors import LimitExceededError
from splatserve.scene.request import Instance
from tests.engine.helpers import VIEW, assert_shows, render, shifted
from tests.engine.recording import record
from tests.support.onnx_models import build_thinning, run_unbound, save_model
from tests.support.reference import Layer
from tests.support.scenes import random_splats


def test_a_paused_scene_is_not_inferred_again_when_the_camera_moves(
    cuda_device, folder, models, monkeypatch
):
    recording = record(cuda_device, monkeypatch)
    with Engine([folder], backend=CudaBackend(cuda_device)) as engine:
        render(engine, "drift", time_seconds=0.375)
        recording.events.clear()
        view = replace(
            VIEW, world_to_camera=VIEW.world_to_camera @ shifted("m", x=0.5).model_to_world
        )
        frame = render(engine, "drift", time_seconds=0.375, camera=view.to_camera())
        assert not recording.runs()
        render(engine, "drift", time_seconds=0.5)
        assert len(recording.runs()) == 1
    assert_shows(frame, run_unbound(models["drift"], time=0.375), view)


def test_each_scaled_instance_is_generated_for_the_camera_in_its_own_units(engine, models):
    layers = []
    for size in (0.5, 1.5):
        instance = Instance("shy", model_to_world=np.diag([size, size, size, 1]))
        model_to_camera = VIEW.world_to_camera.copy()
        model_to_camera[:3, 3] /= size
        layers.append(Layer(run_unbound(models["shy"], camera=model_to_camera.T), instance))
    assert_shows(render(engine, *(layer.instance for layer in layers)), layers)


def test_a_settings_file_freezes_a_model_and_sets_it_upright(folder, models, backend):
    (folder / "drift.toml").write_text(
        'mode = "static"\nstatic_time_seconds = 0.5\nup = [0, 0, 1]\nantialiased = true'
    )
    with Engine([folder], backend=backend) as engine:
        info = engine.describe("drift").result()
        frame = render(engine, "drift", time_seconds=0.125)
    assert (info.dynamic, info.generator.mode, info.up) == (False, "static", (0, 0, 1))
    assert_shows(frame, replace(run_unbound(models["drift"], time=0.5), antialiased=True))


def test_varying_rows_are_drawn_and_held_to_the_limit(tmp_path, backend, monkeypatch):
    model = build_thinning(random_splats(150, seed=3))
    with Engine([save_model(model, tmp_path / "thin.onnx")], backend=backend) as engine:
        monkeypatch.setattr(limits, "MAX_SPLATS", 149)
        with pytest.raises(LimitExceededError, match="150 splats"):
            render(engine, "thin", time_seconds=0)
        for time_seconds in (0.75, 0.5):
            frame = render(engine, "thin", time_seconds=time_seconds)
            assert_shows(frame, run_unbound(model, time=time_seconds))
