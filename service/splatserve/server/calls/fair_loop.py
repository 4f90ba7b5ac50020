"""An event loop at which clients take turns.

A plain loop runs all that is ready before it looks for more. A call needs a dozen such rounds, and
beside a burst each of them is as long as the burst. Here the rounds stay short. Work that is done
on a caller's behalf waits in that caller's line, and the rest is the server's own and goes first:
accepting calls, admitting them, and answering health checks.
"""

import asyncio
import contextvars
import time
from collections.abc import Callable
from typing import Any

from splatserve.budget import Caller
from splatserve.server.calls.fair_selector import FairSelector
from splatserve.workers import FairLines

# Once a task has set this, it and the tasks that it starts wait for that caller's turns.
on_behalf_of: contextvars.ContextVar[Caller | None] = contextvars.ContextVar("on_behalf_of")

_SLICE_SECONDS = 0.00025  # Callers get this much of a round.
_LONGEST_PRECEDENCE_SECONDS = 0.002  # They get it this often, however much else there is.
# A health check waits twice for gRPC's threads. The rest keeps two long steps from both hitting it.
_LONG_SLICE_SECONDS, _REST_SECONDS = 0.008, 0.004

_Step = tuple[asyncio.Handle, contextvars.Context, Callable[..., object], tuple[Any, ...]]


class FairLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._sockets = FairSelector()
        self._steps: FairLines[_Step] = FairLines()
        self._has_slice_coming = False
        self._slice_end_seconds = 0.0
        self._slice_context = contextvars.Context()
        super().__init__(self._sockets)
        # So far the loop has only the socket by which other threads wake it.
        self._sockets.own_sockets.update(key.fd for key in self._sockets.get_map().values())

    def is_busy(self) -> bool:
        """Any thread may ask."""
        return self._sockets.is_awake()

    def call_soon(  # type: ignore[override]
        self,
        callback: Callable[..., object],
        *args: Any,
        context: contextvars.Context | None = None,
    ) -> asyncio.Handle:
        """Tasks and futures schedule each of their steps through this."""
        if context is None:
            context = contextvars.copy_context()
        if (caller := context.get(on_behalf_of)) is None or self.is_closed():
            self._sockets.expects_own_work = True
            return super().call_soon(callback, *args, context=context)
        handle = asyncio.Handle(callback, args, self, context)
        self._steps.append(caller, (handle, context, callback, args))
        if not self._has_slice_coming:
            self._has_slice_coming = True
            super().call_soon(self._run_slice, context=self._slice_context)
        return handle

    def _run_slice(self) -> None:
        started_seconds = now_seconds = time.monotonic()
        is_due = now_seconds > self._slice_end_seconds + _LONGEST_PRECEDENCE_SECONDS
        if is_due or not self._sockets.is_own_round:
            while self._steps and now_seconds < started_seconds + _SLICE_SECONDS:
                self._run_step(*self._steps.pop())
                self._slice_end_seconds = now_seconds = time.monotonic()
        if now_seconds - started_seconds > _LONG_SLICE_SECONDS:
            self.call_later(_REST_SECONDS, self._run_slice, context=self._slice_context)
        elif self._steps:
            super().call_soon(self._run_slice, context=self._slice_context)
        else:
            self._has_slice_coming = False

    def _run_step(
        self,
        handle: asyncio.Handle,
        context: contextvars.Context,
        callback: Callable[..., object],
        args: tuple[Any, ...],
    ) -> None:
        try:
            if not handle.cancelled():
                context.run(callback, *args)
        except (SystemExit, KeyboardInterrupt):
            # The loop will run again to cancel its tasks, and they need their turns for that.
            super().call_soon(self._run_slice, context=self._slice_context)
            raise
        except BaseException as error:
            self.call_exception_handler(
                {"message": "Exception in callback", "exception": error, "handle": handle}
            )
