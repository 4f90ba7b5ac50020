"""Live streams from a real server. Freshness is counted in frames, never timed."""

import asyncio
import itertools
import queue
import threading
from contextlib import contextmanager

import grpc
import pytest

from splatserve import AsyncClient, Camera, Output, RenderOptions
from splatserve.scene.errors import InvalidArgumentError, ModelNotFoundError
from splatserve.v1.render_service_pb2 import RenderLiveRequest
from splatserve.v1.render_service_pb2_grpc import RenderServiceStub
from tests.support.serving import PATIENCE_SECONDS

RAW = Output("raw")
OPENING = {"scene": {"instances": [{"model": "cloud"}]}, "camera": {"width": 48, "height": 32}}


def pose(number):
    return Camera(width=48, height=32, cx=24 + number / 16)


def until(frames, update_id):
    """The frames up to the first that answers the update."""
    taken = []
    for frame in frames:
        taken.append(frame)
        if frame.update_id >= update_id:
            return taken
    raise AssertionError("the stream ended")


@contextmanager
def bare_stream(server, **opening):
    """A client that neither merges nor acknowledges. Sending nothing closes its side."""
    requests = queue.SimpleQueue()

    def send(**fields):
        requests.put(RenderLiveRequest(**fields) if fields else None)

    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        send(**OPENING | opening)
        try:
            stub = RenderServiceStub(channel)
            yield send, stub.RenderLive(iter(requests.get, None), timeout=PATIENCE_SECONDS)
        finally:
            send()


def render_elsewhere(client, frames=20):
    """Passes time by the server's own measure: a stream that is owed frames gets as many turns."""
    for _ in range(frames):
        client.render("haze", pose(0))


def test_an_update_replaces_what_it_names_and_keeps_the_rest(client):
    red = RenderOptions(background=(1, 0, 0))
    with client.render_live("cloud", pose(0), output=RAW) as live:
        first = next(live)
        assert (first.update_id, first.color) == (
            0,
            client.render("cloud", pose(0), output=RAW).color,
        )
        live.update(camera=pose(64))
        live.update(options=red, time_seconds=2)
        last = until(live, live.update(scene="haze"))[-1]
    assert (last.update_id, last.time_seconds) == (3, 2)
    assert last.color == client.render("haze", pose(64), output=RAW, options=red).color


@pytest.mark.parametrize("stalls", [False, True])
def test_at_ten_poses_a_frame_the_last_pose_is_within_three_frames(client, stalls):
    with client.render_live("cloud", pose(0), output=RAW) as live:
        frames = []
        for _ in range(20):
            for _ in range(10):
                last_id = live.update(camera=pose(len(frames)))
            frames.append(next(live))
        for number in range(50):
            last_id = live.update(camera=pose(100 + number))
            if stalls:
                render_elsewhere(client, 1)
        remaining = until(live, last_id)
    assert len(remaining) <= 3
    assert remaining[-1].color == client.render("cloud", pose(149), output=RAW).color
    update_ids = [frame.update_id for frame in frames + remaining]
    assert update_ids == sorted(set(update_ids))


@pytest.mark.parametrize("playing", [False, True])
@pytest.mark.parametrize(("window", "held"), [(None, 2), (1, 1), (4, 4)])
def test_a_stalled_reader_is_sent_its_window_and_then_the_newest_state(
    server, client, playing, window, held
):
    opening = {"window": window, "playing": playing, "frames_per_second": 1000}
    with bare_stream(server, **opening) as (send, responses):
        for number in range(1, held + 1):
            assert next(responses).index == number - 1
            send(update_id=number)
        for number in range(held + 1, 201):
            send(update_id=number, camera={"width": 48, "height": 32, "cx": number})
        render_elsewhere(client)
        send(update_id=201, acknowledged_frames=1)
        newest = next(responses)
        assert (newest.index, newest.update_id, newest.frame.camera.cx) == (held, 201, 200)
        render_elsewhere(client, 5)
        send()
        assert list(responses) == []  # one acknowledgement bought one frame


def test_closing_the_request_stream_gets_the_last_update_answered(server):
    with bare_stream(server, window=1) as (send, responses):
        next(responses)
        for number in range(1, 10):
            send(update_id=number)
        send()
        assert [response.update_id for response in responses] == [9]


def test_playback_runs_seeks_reverses_and_pauses(client):
    with client.render_live("cloud", pose(0), time_seconds=5) as live:
        until(live, live.play(200))
        times = [frame.time_seconds for frame in itertools.islice(live, 5)]
        assert times == sorted(set(times))
        assert times[0] > 5

        live.play(speed=-1)
        until(live, live.update(time_seconds=-1000))
        assert -1000 > next(live).time_seconds > next(live).time_seconds

        paused = until(live, live.pause())[-1]
        render_elsewhere(client)
        update_id = live.update(camera=pose(1))
        following = next(live)
    assert (following.update_id, following.time_seconds) == (update_id, paused.time_seconds)


@pytest.mark.parametrize(
    ("opening", "field"),
    [
        ({"scene": None}, "scene"),
        ({"camera": {"width": 100_000, "height": 1}}, "camera.width"),
        ({"camera": {"width": 16_384, "height": 2}, "output": {"encoding": 3}}, "output.encoding"),
        ({"window": 0}, "window"),
        ({"window": 17}, "window"),
        ({"frames_per_second": 0}, "frames_per_second"),
        ({"speed": float("nan")}, "speed"),
        ({"acknowledged_frames": 1}, "acknowledged_frames"),
    ],
)
def test_a_bad_message_ends_the_stream_and_names_its_field(server, opening, field):
    with bare_stream(server, **opening) as (_, responses), pytest.raises(grpc.RpcError) as caught:
        next(responses)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert caught.value.details().startswith(f"{field}: ")


def test_a_frame_that_fails_is_raised_to_the_reader(client):
    with client.render_live("cloud", pose(0)) as live:
        update_id = live.update(scene="absent")
        with pytest.raises(ModelNotFoundError):
            until(live, update_id)


def test_closing_from_another_thread_ends_the_iteration(client):
    live = client.render_live("cloud", pose(0))
    next(live)
    closer = threading.Timer(0.05, live.close)
    closer.start()
    assert list(live) == []
    closer.join()
    with pytest.raises(InvalidArgumentError, match="closed"):
        live.pause()


def test_the_asyncio_stream_survives_an_abandoned_read_and_reports_errors(server):
    async def run():
        async with AsyncClient(server.address) as client:
            async with client.render_live("cloud", pose(0)) as live:
                assert (await anext(live)).update_id == 0
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(anext(live), 0.01)
                for number in range(1, 6):  # more than the window, so they are acknowledged
                    update_id = live.update(camera=pose(number))
                    frame = await anext(live)
                    assert (frame.update_id, frame.camera.cx) == (update_id, pose(number).cx)
            assert [frame async for frame in live] == []
            for _ in range(20):  # steering must not hide why a stream did not open
                async with client.render_live("absent") as live:
                    reading = asyncio.create_task(anext(live))
                    while not reading.done():
                        live.update(camera=pose(0))
                        await asyncio.sleep(0)
                    assert isinstance(reading.exception(), ModelNotFoundError)

    asyncio.run(asyncio.wait_for(run(), PATIENCE_SECONDS))
