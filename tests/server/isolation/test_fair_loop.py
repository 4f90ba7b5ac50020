"""Whose turn it is at the event loop."""

import asyncio
import selectors
import socket
import threading
from contextlib import ExitStack

import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from splatserve.budget import Caller
from splatserve.server.calls import fair_loop, fair_selector
from splatserve.server.calls.fair_loop import FairLoop, on_behalf_of
from splatserve.server.calls.fair_selector import FairSelector
from splatserve.server.grpc import loop as grpc_loop
from splatserve.server.lifecycle import serving_in_background
from tests.support.raw_calls import channel_to
from tests.support.repository import wait_until
from tests.support.serving import PATIENCE_SECONDS

MODEST = Caller("modest", "modest:1")


def run(main):
    with asyncio.Runner(loop_factory=FairLoop) as runner:
        return runner.run(asyncio.wait_for(main, PATIENCE_SECONDS))


async def take_steps(caller, name, log, count=5):
    on_behalf_of.set(caller)
    for _ in range(count):
        await asyncio.sleep(0)
        log.append(name)


@pytest.mark.parametrize(
    "greedy",
    [lambda index: Caller("greedy", f"greedy:{index}"), lambda _: Caller("modest", "modest:2")],
    ids=["another party's connections", "another connection of the same party"],
)
def test_a_call_passes_a_burst(greedy):
    async def main():
        log = []
        burst = [take_steps(greedy(index), index, log) for index in range(300)]
        await asyncio.gather(*burst, take_steps(MODEST, "modest", log))
        return log

    log = run(main())
    assert log[:10].count("modest") == 5
    assert [name for name in log if name != "modest"] == [*range(300)] * 5


def test_the_server_s_own_work_goes_first(monkeypatch):
    monkeypatch.setattr(fair_loop, "_LONGEST_PRECEDENCE_SECONDS", float("inf"))

    async def main():
        log = []
        await asyncio.gather(take_steps(MODEST, "call", log), take_steps(None, "own", log))
        return log

    assert run(main()) == ["own"] * 5 + ["call"] * 5


def test_endless_own_work_starves_neither_callers_nor_sockets():
    async def main():
        log, loop = [], asyncio.get_running_loop()
        endless = asyncio.create_task(take_steps(None, "own", [], count=10**12))
        await asyncio.create_task(take_steps(MODEST, "call", log))
        with ExitStack() as stack:
            pairs = [[*map(stack.enter_context, socket.socketpair())] for _ in range(20)]
            for near, far in pairs:
                near.setblocking(False)
                loop.call_later(0.001, far.send, b"x")
            log += await asyncio.gather(*(loop.sock_recv(near, 1) for near, _ in pairs))
        endless.cancel()
        return log

    assert run(main()) == ["call"] * 5 + [b"x"] * 20


def test_a_caller_s_callbacks_may_be_cancelled_or_fail():
    async def main():
        log, loop = [], asyncio.get_running_loop()
        loop.set_exception_handler(lambda _, context: log.append(type(context["exception"])))
        on_behalf_of.set(MODEST)
        loop.call_soon(log.append, "cancelled").cancel()
        loop.call_soon(int, "no number")
        loop.call_soon(log.append, "later")
        await asyncio.sleep(0)
        return log

    assert run(main()) == [ValueError, "later"]


@pytest.fixture
def crowd():
    """A selector, and a function that makes so many more of its sockets ready."""
    with ExitStack() as stack:
        selector = stack.enter_context(FairSelector())

        def arrive(count):
            pairs = [[*map(stack.enter_context, socket.socketpair())] for _ in range(count)]
            for near, far in pairs:
                far.send(b"x")
                selector.register(near, selectors.EVENT_READ)
            return [near for near, _ in pairs]

        yield selector, arrive


def serve_round(selector):
    served = [key.fileobj for key, _ in selector.select(0)]
    for each in served:
        each.recv(1)
    return served


def test_a_crowd_of_sockets_is_served_a_few_at_a_time_and_a_newcomer_passes_it(crowd):
    selector, arrive = crowd
    many = arrive(100)
    rounds = [serve_round(selector)]
    (newcomer,) = arrive(1)
    rounds += iter(lambda: serve_round(selector), [])
    assert newcomer in rounds[1]
    assert max(map(len, rounds)) <= 4
    assert {each for served in rounds for each in served} == {*many, newcomer}


def test_own_work_hears_only_of_its_own_sockets(crowd, monkeypatch):
    monkeypatch.setattr(fair_selector, "_LONGEST_UNPOLLED_SECONDS", 0)
    monkeypatch.setattr(fair_selector, "_LONGEST_PASSED_OVER_SECONDS", float("inf"))
    selector, arrive = crowd
    *_, own = arrive(100)
    selector.own_sockets.add(own.fileno())
    selector.expects_own_work = True
    assert serve_round(selector) == [own]
    assert serve_round(selector)


def test_a_loop_is_busy_unless_it_sleeps():
    loop, is_inside, may_leave = FairLoop(), threading.Event(), threading.Event()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        wait_until(lambda: not loop.is_busy())
        loop.call_soon_threadsafe(lambda: (is_inside.set(), may_leave.wait(PATIENCE_SECONDS)))
        assert is_inside.wait(PATIENCE_SECONDS)
        assert loop.is_busy()
    finally:
        may_leave.set()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def test_this_grpcio_s_wake_ups_are_recognized(engine, monkeypatch):
    emptied, original = [], grpc_loop._after_emptying
    monkeypatch.setattr(grpc_loop, "_after_emptying", lambda *x: emptied.append(original(*x)))
    with serving_in_background(engine) as address, channel_to(address) as channel:
        answer = HealthStub(channel).Check(HealthCheckRequest(), PATIENCE_SECONDS)
    assert answer.status == HealthCheckResponse.SERVING
    assert emptied


def test_grpc_is_left_one_wake_up_to_read():
    near, far = socket.socketpair()
    with near, far:
        near.setblocking(False)
        far.send(b"1" * 300)
        left = []
        for _ in range(2):
            grpc_loop._after_emptying(near, lambda: left.append(near.recv(300)))
    assert left == [b"1"]
