"""The server as an operator sees it."""

import signal

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from splatserve import Camera, Client, Encoding, Output, Shot, UnavailableError, __version__
from tests.support.serving import PATIENCE_SECONDS, run_cli, running_server

SERVICE = "splatserve.v1.RenderService"


def channel_to(server):
    return grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)])


def test_it_listens_on_loopback_and_says_what_it_serves(server):
    assert server.address.startswith("127.0.0.1:")
    assert "'broken', 'cloud', 'demo', 'haze'" in server.banner


def test_server_info_names_the_back_end_and_the_provider(server, client):
    info = client.server_info()
    assert (info.version, info.backend) == (__version__, "cpu")
    assert (info.inference_provider, info.inference_uploads) == ("CPUExecutionProvider", False)
    assert f"cpu ({info.device}): {info.backend_reason}" in server.banner


@pytest.mark.parametrize("service", ["", SERVICE])
def test_health_reports_serving(server, service):
    with channel_to(server) as channel:
        response = HealthStub(channel).Check(HealthCheckRequest(service=service))
    assert response.status == HealthCheckResponse.SERVING


def test_reflection_describes_the_services(server):
    with channel_to(server) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        assert {SERVICE, "grpc.health.v1.Health"} <= set(database.get_services())
        (service,) = database.FindFileContainingSymbol(SERVICE).service
    assert {"RenderFrame", "RenderSequence"} <= {method.name for method in service.method}


def test_a_taken_port_is_an_error(server, client):
    result = run_cli("serve", "--backend", "cpu", "--port", server.address.split(":")[1])
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert f"cannot listen on '{server.address}': Address already in use" in line
    assert "Listening" not in result.stdout
    assert client.server_info().backend == "cpu"


def test_a_client_that_leaves_in_the_middle_of_a_frame_is_not_logged_as_a_fault(models, capfd):
    shots = [Shot(Camera(width=2048, height=2048))] * 20
    with running_server(models) as server, Client(server.address) as client:
        frames = client.render_sequence("haze", shots, output=Output(Encoding.RAW))
        next(frames)
        client.render("haze", shots[0].camera)  # by now the stream has stalled in a write
        del frames
        client.server_info()
        server.process.terminate()
        assert server.process.wait(PATIENCE_SECONDS) == 0
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_turns_health_off_finishes_calls_and_exits_with_zero(models, capfd, stop_signal):
    # More bytes than the transport buffers, so the call is still open when the signal comes.
    shots = [Shot(Camera(width=1024, height=1024))] * 12
    with (
        running_server(models) as server,
        Client(server.address) as client,
        channel_to(server) as channel,
    ):
        health = HealthStub(channel).Watch(HealthCheckRequest())
        assert next(health).status == HealthCheckResponse.SERVING
        frames = client.render_sequence("haze", shots, output=Output(Encoding.RAW))
        next(frames)

        server.process.send_signal(stop_signal)
        assert next(health).status == HealthCheckResponse.NOT_SERVING
        health.cancel()
        assert sum(1 for _ in frames) == len(shots) - 1
        assert server.process.wait(PATIENCE_SECONDS) == 0
        with pytest.raises(UnavailableError):
            client.server_info()
    assert "Traceback" not in capfd.readouterr().err
