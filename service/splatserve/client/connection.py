"""How a channel is set up, and what its failures mean."""

import ipaddress
from collections.abc import Iterator
from contextlib import contextmanager

import grpc
from grpc_status import rpc_status  # type: ignore[import-untyped]

from splatserve.scene.errors import (
    DeadlineExceededError,
    ResourceExhaustedError,
    SplatserveError,
    UnavailableError,
    quoted,
)
from splatserve.wire.errors import read_status
from splatserve.wire.transport import MAX_RESPONSE_BYTES


def channel_options(address: str) -> list[tuple[str, int]]:
    return [
        ("grpc.max_receive_message_length", MAX_RESPONSE_BYTES),
        # gRPC would send even loopback traffic to the proxy that http_proxy names.
        ("grpc.enable_http_proxy", not _is_loopback(address)),
        # A shared connection would pass one client's reconnection back-off on to a new client.
        ("grpc.use_local_subchannel_pool", True),
    ]


@contextmanager
def translated_errors(address: str) -> Iterator[None]:
    """Raises a failed call as the error that the server raised, or as a fault of the transport."""
    try:
        yield
    except grpc.RpcError as failure:
        status = rpc_status.from_call(failure)
        raise (read_status(status) if status else _transport_error(failure, address)) from None


def _transport_error(failure: grpc.RpcError, address: str) -> SplatserveError:
    server, details = quoted(address), failure.details()
    match failure.code():
        case grpc.StatusCode.UNAVAILABLE:
            return UnavailableError(
                f"cannot reach {server}; check that `splatserve serve` runs there ({details})"
            )
        case grpc.StatusCode.DEADLINE_EXCEEDED:
            return DeadlineExceededError(f"{server} did not finish in time; raise timeout_seconds")
        case grpc.StatusCode.RESOURCE_EXHAUSTED:
            return ResourceExhaustedError(f"{server} refused the call: {details}")
        case code:
            return SplatserveError(f"the call to {server} ended with {code.name}: {details}")


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
