"""The one place where an exception becomes a gRPC status."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc
from grpc_status import rpc_status  # type: ignore[import-untyped]

from splatserve.scene.errors import ResourceExhaustedError, SplatserveError
from splatserve.wire.errors import write_status

Context = grpc.aio.ServicerContext[Any, Any]

_log = logging.getLogger(__name__)


@asynccontextmanager
async def errors_as_status(context: Context) -> AsyncIterator[None]:
    """Ends the call with the status of any exception raised inside."""
    try:
        yield
    except Exception as exception:
        await context.abort_with_status(rpc_status.to_status(write_status(_for_client(exception))))


async def send(context: Context, response: object) -> None:
    """Writes to a stream. gRPC would log a client that leaves meanwhile as a server fault."""
    try:
        await context.write(response)
    except grpc.aio.InternalError:
        raise asyncio.CancelledError from None


def _for_client(exception: Exception) -> SplatserveError:
    if isinstance(exception, SplatserveError):
        return exception
    if isinstance(exception, MemoryError):
        return ResourceExhaustedError("the server ran out of memory; ask for a smaller frame")
    # The text of an unforeseen exception may hold anything, so only the log gets it.
    _log.error("A call failed unexpectedly", exc_info=exception)
    return SplatserveError("the server failed unexpectedly; its log has the cause")
