"""One call, whichever transport carries it."""

import asyncio
import random
import re
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from google.protobuf.message import Message

from splatserve.budget import Caller, Reservation
from splatserve.scene.errors import SplatserveError
from splatserve.scene.frame import Frame
from splatserve.server.calls.security import OPEN, Grant, Tokens, bearer_token
from splatserve.wire.transport import REQUEST_ID, REQUEST_ID_KEY

if TYPE_CHECKING:
    from splatserve.server.calls.tracing import CallSpan

_TRACE_PARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-")


class MessageCost(NamedTuple):
    size_bytes: int = 0
    parts: int = 0  # Each part is a message within it, which becomes a few Python objects.


class Call:
    """`method` is the name of an RPC that the server has, so it is fit for a metric's label.

    `client` names the connection, as HOST:PORT. The keys of `headers` are in lower case.
    """

    memory: Reservation  # Admission sets this, and it counts what the call's messages take.

    def __init__(
        self, method: str, headers: Mapping[str, str], client: str, *, streams: bool = False
    ) -> None:
        self.method, self.headers, self.client, self.streams = method, headers, client, streams
        given = headers.get(REQUEST_ID_KEY, "")
        self.request_id = given if REQUEST_ID.fullmatch(given) else f"{random.getrandbits(64):016x}"
        self.grant = OPEN
        self.log_fields: Mapping[str, str] = {}
        self.span: CallSpan | None = None
        self.admitted = False
        self.message_cost = MessageCost()  # This describes the newest message.
        self.received: object = None  # This holds the images of that message.
        self.active_seconds = time.monotonic()  # This is when a message last came or went.
        self.ending: SplatserveError | None = None
        self._task = asyncio.current_task()

    @property
    def caller(self) -> Caller:
        """Whom the call is charged to, once it has been authorized."""
        return Caller(self.grant.name or self.client.rpartition(":")[0], self.client, self.prefix)

    @property
    def prefix(self) -> str:
        """The call may know only of the models whose names begin with this."""
        return self.grant.prefix

    @property
    def trace_id(self) -> str:
        """The caller's trace is logged even where the server makes no spans."""
        if self.span is not None:
            return self.span.trace_id
        match = _TRACE_PARENT.match(self.headers.get("traceparent", ""))
        return match[1] if match else ""

    def outgoing(self, frame: Frame) -> Frame:
        """Gives the frame to write into the next answer."""
        if self.span is not None:
            self.span.add_frame(frame)
        return frame

    def authorize(self, tokens: Tokens) -> Grant:
        return tokens.authorize(self.method, bearer_token(self.headers))

    async def send(self, response: Message) -> None:
        """Writes the next answer. A transport that carries streams overrides this."""
        raise NotImplementedError

    def is_overdue(self) -> bool:
        return False

    def note_activity(self) -> None:
        self.active_seconds = time.monotonic()

    def end(self, error: SplatserveError) -> None:
        """Interrupts the call's handler, so that the call fails with `error`."""
        if self.ending is None and self._task is not None:
            # Its traceback would tie this call and its messages in a cycle.
            self.ending = error.with_traceback(None)
            self._task.cancel()

    def take_ending(self) -> SplatserveError:
        """Withdraws the cancellation that `end` made, so that the handler can still answer."""
        assert self._task is not None
        assert self.ending is not None
        self._task.uncancel()
        # The error is copied, since raising it gives it a traceback.
        return type(self.ending)(self.ending.message, self.ending.field)
