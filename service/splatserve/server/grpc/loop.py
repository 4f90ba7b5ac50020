"""The server's event loop, fitted to the way in which gRPC wakes it."""

import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from splatserve.server.calls.fair_loop import FairLoop

_MOST_WAKE_UPS = 4_096


class GrpcLoop(FairLoop):
    """gRPC's thread writes a byte to a socket for each event, and its callback reads only one.

    After a few hundred events the socket is full. The thread then hands over one event for each
    poll of the loop, and a health check waits behind all those of a burst.
    """

    def add_reader(self, fd: Any, callback: Callable[..., object], *args: Any) -> None:  # type: ignore[override]
        if _handles_grpc_events(callback):
            self._sockets.own_sockets.add(fd.fileno())
            super().add_reader(fd, _after_emptying, fd, callback)
        else:
            super().add_reader(fd, callback, *args)


def _handles_grpc_events(callback: object) -> bool:
    name = getattr(getattr(callback, "func", None), "__qualname__", None)
    return name == "PollerCompletionQueue._handle_events"


def _after_emptying(wake_ups: socket.socket, handle_all_events: Callable[[], object]) -> None:
    # An event is queued before its byte is written, so none is missed. One byte is left, since
    # grpcio before 1.80 handles nothing without it.
    with suppress(BlockingIOError):
        if (count := len(wake_ups.recv(_MOST_WAKE_UPS, socket.MSG_PEEK))) > 1:
            wake_ups.recv(count - 1)
        handle_all_events()
