"""A log that nobody reads, a loop that is stuck, and stopping with streams open."""

import asyncio
import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from splatserve import (
    Camera,
    Client,
    InvalidArgumentError,
    Output,
    Shot,
    UnavailableError,
    request_id,
)
from splatserve.server.calls.render_service import RenderService
from splatserve.server.config import ServerConfig
from splatserve.server.lifecycle import listening_in_background
from splatserve.server.probes import pulse
from tests.support.raw_calls import channel_to, silent_streams
from tests.support.repository import wait_until
from tests.support.serving import PATIENCE_SECONDS, running_server
from tests.support.web import fetch, live_socket

SMALL = Camera(width=8, height=8)
REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"


def test_a_log_that_nobody_reads_stops_neither_calls_nor_the_exit(models):
    with (
        running_server(models, stderr=subprocess.PIPE) as server,
        Client(server.address, timeout_seconds=PATIENCE_SECONDS) as client,
    ):
        for _ in range(400):  # Their records are twice what a pipe holds.
            with pytest.raises(InvalidArgumentError), request_id("x" * 128):
                client.render("haze", SMALL, output=Output("h264"))
        assert client.render("haze", SMALL).color.width == 8
        server.process.terminate()
        assert server.process.wait(PATIENCE_SECONDS) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a priority for each thread")
def test_every_other_thread_ranks_below_the_loop(server, client):
    client.render("haze", SMALL)
    loop, own = server.process.pid, os.getpriority(os.PRIO_PROCESS, 0)

    def niceness_of_others():
        threads = {int(each.name) for each in Path(f"/proc/{loop}/task").iterdir()} - {loop}
        with suppress(ProcessLookupError):
            return {os.getpriority(os.PRIO_PROCESS, each) for each in threads}

    wait_until(lambda: niceness_of_others() == {min(own + 8, 19)})
    assert os.getpriority(os.PRIO_PROCESS, loop) == own


def test_liveness_fails_while_the_loop_is_stuck_and_the_log_says_where(engine, monkeypatch, caplog):
    freed, original = threading.Event(), RenderService.GetServerInfo

    async def stuck(*arguments):
        freed.wait(PATIENCE_SECONDS)
        return await original(*arguments)

    monkeypatch.setattr(RenderService, "GetServerInfo", stuck)
    monkeypatch.setattr(pulse, "BEAT_SECONDS", 0.02)
    with (
        listening_in_background(engine, ServerConfig(port=0, http_port=0)) as addresses,
        Client(addresses.grpc) as client,
    ):
        asking = threading.Thread(target=client.server_info)
        asking.start()
        wait_until(lambda: "test_event_loop.py" in caplog.text)
        urls = [f"http://{addresses.http}/{path}" for path in ("livez", "readyz")]
        try:
            wait_until(lambda: [fetch(url).status for url in urls] == [503, 503])
        finally:
            freed.set()
        asking.join()
        wait_until(lambda: fetch(f"http://{addresses.http}/livez").status == 200)


def test_watches_and_reflection_do_not_hold_up_the_exit(models):
    with (
        running_server(models, "--grace-seconds", 3600) as server,
        channel_to(server.address) as channel,
        silent_streams(channel, 1, REFLECTION),
    ):
        watch = HealthStub(channel).Watch(HealthCheckRequest())
        assert next(watch).status == HealthCheckResponse.SERVING
        server.process.terminate()
        assert [answer.status for answer in watch] == [HealthCheckResponse.NOT_SERVING]
        assert server.process.wait(PATIENCE_SECONDS) == 0


def test_stopping_with_streams_of_every_kind_open_is_quiet(models, capfd):
    async def stop(server, url):
        async with live_socket(f"{url}/v1/models/haze/live") as socket:
            await socket.receive_json()
            server.process.terminate()
            assert (await socket.receive_json())["error"]["status"] == "UNAVAILABLE"

    with (
        running_server(models, "--grace-seconds", 0.1, "--web-port", 0) as server,
        Client(server.address, retries=0) as client,
        channel_to(server.address) as channel,
        silent_streams(channel, 1) as (silent,),
        client.render_live("haze", SMALL) as live,
    ):
        shots = [Shot(Camera(width=1024, height=1024))] * 40
        unread = client.render_sequence("haze", shots, output=Output("raw"))
        next(unread), next(live)
        asyncio.run(stop(server, re.search(r"Web on (\S+)", server.banner)[1]))
        assert server.process.wait(PATIENCE_SECONDS) == 0
        with pytest.raises(UnavailableError):
            next(live)
        assert silent.code() == grpc.StatusCode.UNAVAILABLE
    log = capfd.readouterr().err
    assert not re.search("Traceback|ERROR|WARNING", log), log
