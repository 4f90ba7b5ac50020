"""Where gRPC's copies of large messages are made, and what memory they take."""

import asyncio
import gc
import mmap
import os
import platform
import re
import threading
import weakref
from pathlib import Path

import grpc
import numpy as np
import pytest

from splatserve import Camera, Client, Instance, Occluder, Output, Shot
from splatserve.scene.request import FrameRequest, Scene, Setup
from splatserve.server.grpc import handlers, reader
from splatserve.server.lifecycle import serving_in_background
from splatserve.v1.render_service_pb2 import RenderFrameResponse
from splatserve.v1.render_service_pb2_grpc import RenderServiceStub
from splatserve.wire.frame import read_frame
from splatserve.wire.requests import write_frame_request, write_sequence_request
from tests.support.raw_calls import RENDER_SERVICE, channel_to, silent_streams
from tests.support.repository import wait_until
from tests.support.serving import PATIENCE_SECONDS, running_server

RAW = Output("raw")


@pytest.fixture
def finishers(monkeypatch):
    """The names of the threads that have finished reads."""
    names, original = [], reader._finish

    def finish(*arguments):
        outcome = original(*arguments)
        names.append(threading.current_thread().name)
        return outcome

    monkeypatch.setattr(reader, "_finish", finish)
    return names


def test_a_slow_request_is_copied_off_the_loop_and_its_occluder_arrives_whole(engine, finishers):
    random, camera = np.random.default_rng(0), Camera(width=501, height=301)
    depth = random.uniform(0, 8, (301, 501)).astype(np.float32)
    color = random.integers(0, 256, (301, 501, 3), np.uint8)
    shot = Shot(camera, occluder=Occluder(depth, color))
    request = FrameRequest(Scene([Instance("cloud")]), shot, output=RAW)

    def slowly():
        wait_until(lambda: engine.budget.held_bytes)  # The server has noticed that it is slow.
        yield write_frame_request(request).SerializeToString()

    with serving_in_background(engine) as address, channel_to(address) as channel:
        data = channel.stream_unary(f"{RENDER_SERVICE}/RenderFrame")(slowly(), PATIENCE_SECONDS)
    frame = read_frame(RenderFrameResponse.FromString(data).frame)
    assert frame.color.data == engine.submit(request).result().color.data
    assert finishers == ["splatserve-receive_0"]


def test_the_read_of_a_call_that_is_cancelled_is_still_finished(engine, finishers):
    with serving_in_background(engine) as address, channel_to(address) as channel:
        with silent_streams(channel, 1) as (call,):
            wait_until(lambda: engine.budget.held_bytes)
        assert call.code() == grpc.StatusCode.CANCELLED
        wait_until(lambda: len(finishers) == 1 and not engine.budget.held_bytes)


def test_a_first_write_that_outlasts_its_call_is_dropped(engine, monkeypatch):
    calls, prepare = [], handlers._GrpcCall.prepare_to_send

    async def slowly(call, data):
        calls.append(weakref.ref(call))
        while not call._task.done():
            await asyncio.sleep(0.01)
        await prepare(call, data)

    def unsent():
        return [x for x in gc.get_objects() if type(x).__name__ == "_BatchOperationTag"]

    monkeypatch.setattr(handlers._GrpcCall, "prepare_to_send", slowly)
    gc.collect()
    earlier = unsent()
    gc.disable()
    try:
        with serving_in_background(engine) as address, channel_to(address) as channel:
            request = write_sequence_request(
                Setup(Scene([Instance("haze")])), [Shot(Camera(width=8, height=8))]
            )
            call = RenderServiceStub(channel).RenderSequence(request, PATIENCE_SECONDS)
            wait_until(lambda: calls)
            call.cancel()
            wait_until(lambda: calls[0]() is None)
    finally:
        gc.enable()
    gc.collect()
    assert len(unsent()) <= len(earlier)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="this needs glibc's malloc")
def test_the_loop_maps_no_pages_for_a_large_answer_and_they_are_given_back(models):
    output, size_bytes = Output("raw", normals="raw"), 3840 * 2160 * 15
    small_pages = os.environ | {"NUMPY_MADVISE_HUGEPAGE": "0", "GLIBC_TUNABLES": ""}
    with (
        running_server(models, env=small_pages) as server,
        Client(server.address, timeout_seconds=PATIENCE_SECONDS) as client,
    ):
        loop = Path(f"/proc/{server.process.pid}/task/{server.process.pid}")

        def faults():
            return int((loop / "stat").read_text().rpartition(")")[2].split()[7])

        def heap_bytes():
            heap = re.findall(r"(?s)\[heap\].*?Rss:\s*(\d+)", (loop / "smaps").read_text())
            return 1024 * sum(map(int, heap))

        client.render("haze", Camera(width=8, height=8), output=output)
        earlier_faults, earlier_bytes, peak_bytes = faults(), heap_bytes(), 0
        for frame in client.render_sequence(
            "haze", [Camera(width=3840, height=2160)], output=output
        ):
            assert len(frame.normals.data) + len(frame.color.data) == size_bytes
            peak_bytes = heap_bytes()
        assert faults() - earlier_faults < size_bytes / mmap.PAGESIZE / 10
        assert peak_bytes > earlier_bytes + size_bytes / 2
        wait_until(lambda: heap_bytes() < earlier_bytes + size_bytes / 10)
