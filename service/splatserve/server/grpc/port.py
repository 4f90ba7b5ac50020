"""The gRPC port."""

import socket

import grpc

from splatserve.server.calls.credentials import Credentials
from splatserve.server.calls.security import ServerTls
from splatserve.server.calls.services import Services
from splatserve.server.config import ServerConfig
from splatserve.server.grpc.handlers import service_handler
from splatserve.server.grpc.heap import WarmHeap
from splatserve.server.grpc.open_services import OpenServices
from splatserve.server.grpc.reader import Reader
from splatserve.v1 import model_service_pb2, render_service_pb2
from splatserve.wire.transport import MAX_REQUEST_BYTES, SERVER_KEEPALIVE_OPTIONS, host_and_port

_RENDER_SERVICE = render_service_pb2.DESCRIPTOR.services_by_name["RenderService"]
_MODEL_SERVICE = model_service_pb2.DESCRIPTOR.services_by_name["ModelService"]

_SPARE_CALLS = 32
_LEAST_CALLS = 128
_MOST_PENDING_CALLS = 1 << 16
_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.per_message_decompression", 0),  # See wire/compression.py.
    # Otherwise a second server binds the same port, and silently takes half of the connections.
    ("grpc.so_reuseport", 0),
    # gRPC would cancel, unseen, the calls that wait for the loop beyond 1,000 or beyond 30 s.
    ("grpc.server.max_pending_requests", _MOST_PENDING_CALLS),
    ("grpc.server.max_pending_requests_hard_limit", _MOST_PENDING_CALLS),
    ("grpc.server_max_unrequested_time_in_server", 3600),
    # With this on, a client that keeps to the limit on its calls still has some reset.
    ("grpc.http.overload_protection", 0),
    *SERVER_KEEPALIVE_OPTIONS,
]


class GrpcPort:
    def __init__(self, services: Services, credentials: Credentials, config: ServerConfig) -> None:
        self._credentials = credentials
        self._reader, self._heap = Reader(), WarmHeap()
        names = [_RENDER_SERVICE.full_name, _MODEL_SERVICE.full_name]
        self._open_services = OpenServices(names, self._reader)
        handlers = [
            service_handler(_RENDER_SERVICE, services.render, services, self._reader, self._heap),
            service_handler(_MODEL_SERVICE, services.models, services, self._reader, self._heap),
        ]
        # Calls reach the loop one by one, in their order of arrival. So most of a burst has to wait
        # at its client, where it delays nobody. Open streams must never leave a connection's other
        # calls waiting there, so the window is as small as the limit on streams allows.
        most_calls = max(config.max_streams + _SPARE_CALLS, _LEAST_CALLS)
        options = [*_OPTIONS, ("grpc.max_concurrent_streams", most_calls)]
        self._server = grpc.aio.server(handlers=handlers, options=options)
        self._open_services.add_to(self._server)

    async def start(self, host: str, port: int) -> int:
        # gRPC does not tell why it cannot bind, so a plain socket tries first.
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((host, port))
        address = host_and_port(host, port)
        if (tls := self._credentials.tls) is None:
            port = self._server.add_insecure_port(address)
        else:
            port = self._server.add_secure_port(address, _following(self._credentials, tls))
        await self._server.start()
        return port

    async def stop(self, grace_seconds: float) -> None:
        self._open_services.stop()
        await self._server.stop(grace_seconds)

    def close(self) -> None:
        self._heap.close()
        self._reader.close()


def _following(credentials: Credentials, first: ServerTls) -> grpc.ServerCredentials:
    """gRPC asks before each handshake whether the certificates have changed."""
    in_use = first

    def fetch() -> grpc.ServerCertificateConfiguration | None:
        nonlocal in_use
        if (newest := credentials.tls) is in_use or newest is None:
            return None
        in_use = newest
        return _configuration(newest)

    mutual = first.client_ca is not None
    return grpc.dynamic_ssl_server_credentials(_configuration(first), fetch, mutual)  # type: ignore[arg-type]


def _configuration(tls: ServerTls) -> grpc.ServerCertificateConfiguration:
    return grpc.ssl_server_certificate_configuration([(tls.key, tls.chain)], tls.client_ca)
