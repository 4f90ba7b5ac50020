"""A live stream over a WebSocket. docs/web.md describes its messages."""

import asyncio
import json
import struct
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from aiohttp import WSCloseCode, WSMsgType, web
from google.protobuf.message import Message

from splatserve.scene.errors import InvalidArgumentError, PermissionDeniedError, SplatserveError
from splatserve.scene.frame import Frame
from splatserve.server.calls import timeouts
from splatserve.server.calls.call import Call
from splatserve.server.calls.parsing import Parser
from splatserve.server.web import documents
from splatserve.server.web.call import RequestTimeoutError, WebCall, expired_error
from splatserve.server.web.sites import Sites
from splatserve.v1 import frame_pb2
from splatserve.v1.model_service_pb2 import GetModelRequest, GetModelResponse
from splatserve.v1.render_service_pb2 import RenderLiveRequest, RenderLiveResponse
from splatserve.wire.large_frames import DetachedImages

PROTOCOL = "splatserve.v1"
MAX_MESSAGE_BYTES = 1 << 20

_HEARTBEAT_SECONDS = 30.0
_CLOSING_SECONDS = 2.0
_FIRST_ERROR_CODE = 4000  # Close codes from here on belong to applications.
_FRAGMENT_BYTES = 1 << 19
_FINAL_FRAGMENT = 0x80
_H264_START = b"\0\0\1"
_H264_SEQUENCE_PARAMETERS = 7


class SocketCall(WebCall):
    def __init__(self, method: str, request: web.Request, sites: Sites) -> None:
        super().__init__(method, request, sites)
        # Frames are compressed already, and a small compressed message could unpack to any size.
        self.socket = web.WebSocketResponse(
            protocols=[PROTOCOL],
            compress=False,
            autoping=False,
            heartbeat=_HEARTBEAT_SECONDS,
            max_msg_size=MAX_MESSAGE_BYTES,
            timeout=_CLOSING_SECONDS,
        )
        self.can_open = self.socket.can_prepare(request).ok
        self._detached = DetachedImages()
        self._message_turn = asyncio.Lock()  # No message may stand between another's fragments.
        self._is_amid_message = False

    def outgoing(self, frame: Frame) -> Frame:
        return self._detached.detach(super().outgoing(frame))

    async def send(self, response: Message) -> None:
        assert isinstance(response, RenderLiveResponse)
        detached, self._detached = self._detached, DetachedImages()
        parts = frame_message(response, detached.images)
        async with self._message_turn:
            if detached.images:
                await self._send_in_fragments(parts)
            else:
                await self.socket.send_bytes(b"".join(parts))
        self.note_activity()

    async def send_text(self, document: object) -> None:
        async with self._message_turn:
            if not self._is_amid_message:  # Only a close may follow a message that was cut off.
                await self.socket.send_json(document)

    async def _send_in_fragments(self, parts: list[bytes]) -> None:
        """aiohttp writes only whole messages, and would copy a large one on the loop."""
        self._is_amid_message, kind = True, WSMsgType.BINARY
        for part in parts:
            for start in range(0, len(part), _FRAGMENT_BYTES):
                await self._write_fragment(kind, memoryview(part)[start:][:_FRAGMENT_BYTES])
                kind = WSMsgType.CONTINUATION
                await asyncio.sleep(0)
        await self._write_fragment(_FINAL_FRAGMENT | kind, memoryview(b""))
        self._is_amid_message = False

    async def _write_fragment(self, first_byte: int, data: memoryview) -> None:
        """RFC 6455 gives a length in one of three forms, of which the shortest must be used."""
        await self.request.writer.drain()
        if (transport := self.request.transport) is None or transport.is_closing():
            raise ConnectionResetError
        if (size := len(data)) < 126:
            head = struct.pack(">BB", first_byte, size)
        elif size < 1 << 16:
            head = struct.pack(">BBH", first_byte, 126, size)
        else:
            head = struct.pack(">BBQ", first_byte, 127, size)
        transport.write(head + data)

    async def close(self, error: SplatserveError | None) -> web.WebSocketResponse:
        """A page cannot read why a handshake failed, so even a refusal comes over the socket."""
        code: int = WSCloseCode.OK
        try:
            async with asyncio.timeout(_CLOSING_SECONDS):
                await self.socket.prepare(self.request)
                if error is not None:
                    code = _FIRST_ERROR_CODE + documents.http_status(error)
                    await self.send_text(documents.error_document(error, self.request_id))
                await self.socket.close(code=code)
        except (TimeoutError, ConnectionError):
            if self.request.transport is not None:
                self.request.transport.abort()
        return self.socket


class LiveRoute:
    def __init__(
        self,
        parser: Parser,
        get_model: Callable[[GetModelRequest, Call], Awaitable[GetModelResponse]],
        render_live: Callable[[AsyncIterator[RenderLiveRequest], Call], Awaitable[None]],
    ) -> None:
        self._parser = parser
        self._get_model, self._render_live = get_model, render_live

    async def run(self, call: WebCall) -> None:
        if not (isinstance(call, SocketCall) and call.can_open):
            raise InvalidArgumentError("this route is a WebSocket; open it as one")
        documents.read_query(call.request.query, {})
        await call.socket.prepare(call.request)
        expiry = None
        if call.expires_seconds is not None:
            seconds_left = call.expires_seconds - time.time()
            expiry = asyncio.get_running_loop().call_later(seconds_left, call.end, expired_error())
        try:
            with suppress(ConnectionError):  # The page has gone, which is how most streams end.
                await self._render_live(self._messages(call), call)
        finally:
            if expiry is not None:
                expiry.cancel()

    async def _messages(self, call: SocketCall) -> AsyncIterator[RenderLiveRequest]:
        greeting: dict[str, Any] = {"request_id": call.request_id}
        if call.model:
            described = await self._get_model(GetModelRequest(name=call.model), call)
            greeting |= documents.as_document(described)
        await call.socket.send_json(greeting)
        try:
            async with asyncio.timeout(timeouts.FIRST_MESSAGE_SECONDS):
                request = await self._receive(call)
        except TimeoutError:
            raise RequestTimeoutError(
                f"no request came within {timeouts.FIRST_MESSAGE_SECONDS:g} seconds"
            ) from None
        if call.model and not request.HasField("scene"):
            request.scene.instances.add()
        while True:
            if call.model:
                _keep_to_model(request, call.model)
            yield request
            request = await self._receive(call)

    async def _receive(self, call: SocketCall) -> RenderLiveRequest:
        while True:
            await asyncio.sleep(0)  # Messages that have piled up would otherwise keep the loop.
            message = await call.socket.receive()
            if message.type is WSMsgType.PING:
                await call.socket.pong(message.data)
            elif message.type is WSMsgType.BINARY:
                raise InvalidArgumentError("a request must be text: a RenderLiveRequest in JSON")
            elif message.type is WSMsgType.TEXT and message.data == "ping":
                await call.send_text({"pong": True})
            elif message.type is WSMsgType.TEXT:
                call.note_activity()
                text, parser = message.data.encode(), self._parser
                values = documents.count_values(text)
                return await documents.parse_json(parser, call, text, values, RenderLiveRequest)
            elif message.type is not WSMsgType.PONG:
                raise ConnectionResetError


def frame_message(response: RenderLiveResponse, detached: Mapping[bytes, bytes]) -> list[bytes]:
    """Lays out the size of a JSON header, the header, and then each image's bytes."""
    images, codec = {}, None
    for field, image in response.frame.ListFields():
        if isinstance(image, frame_pb2.Image):
            images[field.name] = detached[image.data] if detached else image.data
            image.ClearField("data")
            if image.encoding == frame_pb2.IMAGE_ENCODING_H264 and image.key_frame:
                codec = _h264_codec(images[field.name])
    header = documents.as_document(response)
    header |= {"update_id": response.update_id, "index": response.index}  # These were text.
    offset = 0
    for name, data in images.items():
        described = header["frame"][name]
        del described["data"]
        described |= {"byte_offset": offset, "byte_length": len(data)}
        offset += len(data)
    if codec is not None:
        header["frame"]["color"]["codec"] = codec
    text = json.dumps(header).encode()
    return [struct.pack(">I", len(text)) + text, *images.values()]


def _h264_codec(key_frame: bytes) -> str | None:
    """WebCodecs wants the profile and the level, which open the sequence's parameters."""
    for unit in key_frame[:1024].split(_H264_START)[1:]:
        if unit and unit[0] & 0x1F == _H264_SEQUENCE_PARAMETERS:
            return f"avc1.{unit[1:4].hex()}"
    return None


def _keep_to_model(request: RenderLiveRequest, model: str) -> None:
    """A model's own route may have been signed, so it must not lead to any other."""
    for path, scene in (("scene", request.scene), ("shot.scene", request.shot.scene)):
        for index, instance in enumerate(scene.instances):
            if instance.model not in ("", model):
                raise _other_model(f"{path}.instances[{index}].model")
            instance.model = model
    if request.output.postprocess:
        raise _other_model("output.postprocess")


def _other_model(field: str) -> PermissionDeniedError:
    return PermissionDeniedError("this stream shows only its own model; use /v1/live", field)
