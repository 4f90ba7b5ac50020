"""What every call goes through, whichever transport carries it."""

import asyncio
import copy
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from splatserve.budget import MemoryBudget
from splatserve.scene.errors import (
    ResourceExhaustedError,
    SplatserveError,
    UnauthenticatedError,
    UnavailableError,
    quoted,
)
from splatserve.server import logs
from splatserve.server.calls import metrics
from splatserve.server.calls.call import Call
from splatserve.server.calls.fair_loop import on_behalf_of
from splatserve.server.calls.places import Places
from splatserve.server.calls.security import Tokens
from splatserve.server.config import ServerConfig
from splatserve.workers import drop_tracebacks

if TYPE_CHECKING:
    from splatserve.server.calls.tracing import Tracer

MAX_CALLS = 4_096  # This counts the calls that are no streams, over all clients.

_LOGGED_ERROR_LENGTH = 500
_DRAIN_POLL_SECONDS = 0.02

_log = logging.getLogger(__name__)


class Admission:
    """The rights, limits, log and metrics of one server. It is used on the event loop only."""

    def __init__(
        self, config: ServerConfig, tokens: Tokens, budget: MemoryBudget, tracer: "Tracer | None"
    ) -> None:
        self._tracer = tracer
        self.tokens = tokens
        self._budget = budget
        self._calls = Places(MAX_CALLS, f"calls under way, of at most {MAX_CALLS}")
        self._streams = Places(
            config.max_streams, f"streams open, and max_streams is {config.max_streams}"
        )
        self._usual_level = logging.INFO if config.access_log else logging.DEBUG
        self._stopping = False

    @contextmanager
    def admit(self, call: Call) -> Iterator[None]:
        """Encloses the handling of a call. Whatever fails inside leaves as a SplatserveError.

        The transport releases `call.memory`, once the answer has left.
        """
        started_seconds, code, failure = time.perf_counter(), "OK", ""
        call.span = self._tracer.begin(call) if self._tracer else None
        logs.request_id.set(call.request_id)
        logs.trace_id.set(call.trace_id)
        places = self._streams if call.streams else self._calls
        try:
            on_behalf_of.set(call.caller)
            call.grant = call.authorize(self.tokens)
            on_behalf_of.set(call.caller)
            if self._stopping:
                raise _stopping_error()
            places.take(call)
            call.memory = self._budget.reserve(0, call.caller, "the request")
            call.admitted = True
            metrics.open_streams.inc(call.streams)
            yield
        except asyncio.CancelledError:
            if call.ending is None:
                code = "DEADLINE_EXCEEDED" if call.is_overdue() else "CANCELLED"
                raise
            code, failure = call.ending.status, str(call.ending)
            raise call.take_ending() from None
        except SplatserveError as error:
            code, failure = error.status, str(error)
            # The traceback would tie the request into a cycle, and `with` would restore it.
            drop_tracebacks(error)
            raise copy.copy(error) from None
        except Exception as exception:
            unforeseen = _for_client(exception)
            drop_tracebacks(exception)
            code, failure = unforeseen.status, str(unforeseen)
            raise unforeseen from None
        finally:
            places.leave(call)
            metrics.open_streams.dec(call.streams and call.admitted)
            seconds = time.perf_counter() - started_seconds
            metrics.call_ended(call.method, code, seconds)
            if call.span is not None:
                call.span.end(code)
            level = self._usual_level if code in ("OK", "CANCELLED") else logging.INFO
            if _log.isEnabledFor(level):
                _log_call(call, level, code, seconds, failure)

    def replace_tokens(self, tokens: Tokens) -> None:
        """Also ends the streams whose tokens have been withdrawn or changed in their scope."""
        self.tokens = tokens
        for call in self._streams.callers:
            try:
                stays = not call.grant.token or (
                    tokens.authorize(call.method, call.grant.token).prefix == call.prefix
                )
            except SplatserveError:
                stays = False
            if not stays:
                call.end(UnauthenticatedError("this stream's token has been withdrawn"))

    async def drain(self, grace_seconds: float) -> None:
        """Refuses new calls, and ends those that do not finish within the grace period."""
        self._stopping = True
        deadline_seconds = time.monotonic() + grace_seconds
        while self._open_calls() and time.monotonic() < deadline_seconds:
            await asyncio.sleep(_DRAIN_POLL_SECONDS)
        for call in self._open_calls():
            call.end(_stopping_error())

    def _open_calls(self) -> list[Call]:
        return [*self._calls.callers, *self._streams.callers]


def _stopping_error() -> UnavailableError:
    return UnavailableError("the server is stopping; try again")


def _for_client(exception: Exception) -> SplatserveError:
    if isinstance(exception, MemoryError):
        return ResourceExhaustedError("the server ran out of memory; ask for a smaller frame")
    # The text of an unforeseen exception may hold anything, so only the log gets it.
    _log.error("A call failed unexpectedly", exc_info=exception)
    return SplatserveError("the server failed unexpectedly; its log has the cause")


def _log_call(call: Call, level: int, code: str, seconds: float, failure: str) -> None:
    method, client = call.method, call.client
    fields = {"method": method, "code": code, "seconds": round(seconds, 6), "client": client}
    line = f"{method} {code} in {1000 * seconds:.1f} ms for {client}"
    if call.grant.name:
        fields["token_name"] = call.grant.name
        line += f" as {call.grant.name}"
    for name, value in call.log_fields.items():
        fields[name] = value[:_LOGGED_ERROR_LENGTH]
        line += f" {name}={quoted(value, _LOGGED_ERROR_LENGTH)}"
    if failure:
        line += f": {quoted(failure, _LOGGED_ERROR_LENGTH)}"
    _log.log(level, "%s", line, extra={"fields": fields})
