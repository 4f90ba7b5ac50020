"""Calls leave little for the garbage collector, and its full collections wait for a lull."""

import asyncio
import gc
import weakref
from collections import Counter
from types import SimpleNamespace

import grpc
import pytest

from splatserve import Camera, Client, ModelNotFoundError
from splatserve.server import garbage
from splatserve.server.calls import timeouts
from tests.support.raw_calls import channel_to, silent_streams
from tests.support.serving import PATIENCE_SECONDS
from tests.support.web import next_frame, serving_web

SMALL = Camera(width=8, height=8)


def test_calls_leave_no_cycles(engine, monkeypatch):
    monkeypatch.setattr(timeouts, "FIRST_MESSAGE_SECONDS", 0.3)

    async def watch(site):
        async with site.socket("/v1/models/haze/live") as link:
            await link.receive_json()
            await link.send_json({"camera": {"width": 8, "height": 8}})
            await next_frame(link)

    def make_calls(site):
        with Client(site.address) as client, channel_to(site.address) as channel:
            client.render("haze", SMALL)
            with pytest.raises(ModelNotFoundError):
                client.render("lost", SMALL)
            with pytest.raises(ModelNotFoundError), client.render_live("lost", SMALL) as stream:
                next(stream)
            with silent_streams(channel, 1) as (call,):
                assert call.code() == grpc.StatusCode.DEADLINE_EXCEEDED
            with monkeypatch.context() as patch:
                patch.setattr(engine.budget, "limit_bytes", 1000)
                with silent_streams(channel, 1) as (call,):
                    assert call.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert site.fetch("/v1/models/haze/image.jpg?width=8&height=8").status == 200
        asyncio.run(watch(site))

    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        with serving_web(engine) as site:
            make_calls(site)
        gc.collect()
        found = Counter(type(each).__name__ for each in gc.garbage)
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    of_calls = "_GrpcCall", "_ServicerContext", "WebCall", "SocketCall", "WebSocketResponse"
    assert not {name: found[name] for name in (*of_calls, "LiveSession") if found[name]}


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture
def collecting(monkeypatch):
    """Runs `scenario(looks)` beside the collector. `await looks(n)` lets it look n times."""
    monkeypatch.setattr(garbage, "LOOK_SECONDS", 0)
    monkeypatch.setattr(garbage, "_LEAST_LOOKS", 5)

    async def looks(count):
        for _ in range(count):
            await asyncio.sleep(0)

    async def main(scenario):
        collector = asyncio.create_task(garbage.collect_in_lulls())
        await looks(1)
        try:
            await asyncio.wait_for(scenario(looks), PATIENCE_SECONDS)
        finally:
            collector.cancel()

    thresholds = gc.get_threshold()
    yield lambda scenario: asyncio.run(main(scenario))
    assert (gc.get_threshold(), gc.get_freeze_count()) == (thresholds, 0)


def old_garbage():
    cycle = Cycle()
    gc.collect(1)
    return weakref.ref(cycle)


def test_a_full_collection_waits_until_a_burst_has_passed(collecting):
    async def scenario(looks):
        dropped, burst = old_garbage(), [[] for _ in range(200_000)]
        await looks(100)
        assert dropped() is not None
        burst.clear()
        await looks(10)
        assert dropped() is None

    collecting(scenario)


def test_it_comes_in_the_end_if_no_lull_does(collecting):
    async def scenario(looks):
        dropped, burst = old_garbage(), [[] for _ in range(200_000)]
        await looks(1500)
        assert (dropped(), len(burst)) == (None, 200_000)

    collecting(scenario)


def test_what_outlived_one_is_collected_within_the_hour(collecting, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(garbage, "time", clock)

    async def scenario(looks):
        held = [Cycle()]
        survivor = weakref.ref(held[0])
        for _ in range(2):
            dropped = old_garbage()
            while dropped():
                await looks(1)
            held.clear()
        assert survivor() is not None
        clock.monotonic = lambda: 3601
        while survivor():
            await looks(1)

    collecting(scenario)
