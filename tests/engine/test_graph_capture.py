import onnxruntime
import pytest

from splatserve.backends.cuda.backend import CudaBackend
from splatserve.engine.engine import Engine
from tests.emulator import EmulatedDevice
from tests.engine.helpers import assert_shows, render
from tests.engine.recording import record
from tests.support.misbehaving import build_endless_loop
from tests.support.onnx_models import run_unbound, save_model
from tests.support.scenes import random_splats


def captures(providers):
    return isinstance(providers[0], tuple) and providers[0][1].get("enable_cuda_graph") == "1"


def draw_and_check(device, folder, name, model):
    with Engine([folder], backend=CudaBackend(device)) as engine:
        if engine.info.inference_uploads and not isinstance(device, EmulatedDevice):
            pytest.skip(engine.info.warnings[0])
        for time_seconds in (0.375, 0.125, 0.625):
            frame = render(engine, name, time_seconds=time_seconds)
            assert_shows(frame, run_unbound(model, time=time_seconds))


def test_a_graph_is_recorded_and_replayed_on_one_thread_at_fixed_addresses(
    cuda_device, folder, models, monkeypatch, caplog
):
    recording = record(cuda_device, monkeypatch)
    draw_and_check(cuda_device, folder, "drift", models["drift"])
    first, *later = recording.runs()
    assert captures(first.providers)
    assert first.thread.startswith("splatserve-render")
    assert later
    assert all(run == first for run in later)
    assert not caplog.records


def test_a_model_with_a_loop_runs_without_a_graph(cuda_device, tmp_path, monkeypatch, caplog):
    model = build_endless_loop(random_splats(50, seed=1), after_time=2)
    save_model(model, tmp_path / "loop.onnx")
    recording = record(cuda_device, monkeypatch)
    draw_and_check(cuda_device, tmp_path, "loop", model)
    assert not any(captures(run.providers) for run in recording.runs())
    (message,) = caplog.messages
    assert message.startswith("'loop' runs without a CUDA graph: ")
    assert "Loop" in message


@pytest.mark.cuda_emulated
@pytest.mark.parametrize("obstacle", ["session", "first run", "on the CPU"])
def test_a_capture_that_fails_falls_back_with_its_reason(
    folder, models, monkeypatch, caplog, obstacle
):
    device = EmulatedDevice()
    recording = record(device, monkeypatch)
    if obstacle == "on the CPU":
        recording.inputs_read_on_cpu.add("time")

    class Refusing(onnxruntime.InferenceSession):
        def __init__(self, *arguments, **keywords):
            super().__init__(*arguments, **keywords)
            self.refuse("session")

        def start(self, binding, options):
            self.refuse("first run")
            super().start(binding, options)

        def refuse(self, stage):
            if stage == obstacle and captures(self.asked_providers):
                raise RuntimeError(f"no capture for this {stage}")

    monkeypatch.setattr(onnxruntime, "InferenceSession", Refusing)
    draw_and_check(device, folder, "drift", models["drift"])
    assert not captures(recording.runs()[-1].providers)
    (message,) = caplog.messages
    assert message.startswith("'drift' runs without a CUDA graph: ")
    assert obstacle in message
