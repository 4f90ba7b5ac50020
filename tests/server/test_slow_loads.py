"""What happens around a load that takes long."""

import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from splatserve import Camera, Client, Instance, Shot, UnavailableError
from splatserve.backends.cpu.backend import CpuBackend
from splatserve.engine.engine import Engine
from splatserve.scene.request import FrameRequest, Scene
from tests.support.misbehaving import build_endless_loop
from tests.support.onnx_models import save_model
from tests.support.scenes import random_splats
from tests.support.serving import PATIENCE_SECONDS, running_server


def wait_for(condition):
    deadline_seconds = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline_seconds
        time.sleep(0.01)
    return result


def running_processes():
    """Each one's parent, by id. A zombie has ended."""
    parents = {}
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            state, parent, *_ = (folder / "stat").read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if state != "Z":
            parents[int(folder.name)] = int(parent)
    return parents


def children_of(process):
    return {child for child, parent in running_processes().items() if parent == process.pid}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_sigterm_during_a_load_exits_with_zero_and_leaves_no_process(tmp_path):
    save_model(build_endless_loop(random_splats(10, seed=1), -1), tmp_path / "endless.onnx")
    with (
        ThreadPoolExecutor(1) as thread,
        running_server(tmp_path, "--grace-seconds", 0.1) as server,
        Client(server.address, retries=0, timeout_seconds=PATIENCE_SECONDS) as client,
    ):
        load = thread.submit(client.models.load, "endless")
        trials = wait_for(lambda: children_of(server.process))
        server.process.terminate()
        assert isinstance(load.exception(), UnavailableError)
        assert server.process.wait(PATIENCE_SECONDS) == 0
        wait_for(lambda: trials.isdisjoint(running_processes()))


def test_a_load_keeps_no_request_that_is_cancelled_meanwhile(models):
    may_load = threading.Event()

    class SlowBackend(CpuBackend):
        def load(self, splats, **options):
            may_load.wait(PATIENCE_SECONDS)
            return super().load(splats, **options)

    def request():
        return FrameRequest(Scene([Instance("cloud")]), Shot(Camera(width=16, height=16)))

    with Engine([models], backend=SlowBackend(threads=1)) as engine:
        requests = [request(), request()]
        dropped = weakref.ref(requests[0])
        cancelled, wanted = engine.submit_batch(requests)
        del requests
        assert cancelled.cancel()
        is_kept = dropped() is not None
        may_load.set()
        assert wanted.result(PATIENCE_SECONDS).color.width == 16
    assert not is_kept
