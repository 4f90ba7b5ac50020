"""Single frames: by URL, and by a request in JSON."""

import asyncio
import base64
import hashlib
import json
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from dataclasses import replace
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from aiohttp import web

from splatserve.scene.errors import InvalidArgumentError, LimitExceededError, quoted, within
from splatserve.scene.frame import Frame
from splatserve.scene.request import AOV_NAMES, Encoding
from splatserve.server.calls.call import MessageCost
from splatserve.server.calls.parsing import charge
from splatserve.server.calls.timeouts import FIRST_MESSAGE_SECONDS, REQUEST_SECONDS
from splatserve.server.web import documents
from splatserve.server.web.call import RequestTimeoutError, WebCall
from splatserve.server.web.documents import BodyTooLargeError, Field, plain_fields
from splatserve.v1 import frame_pb2, scene_pb2
from splatserve.v1.render_service_pb2 import RenderFrameRequest
from splatserve.wire.documents import parse_document
from splatserve.wire.frame import write_frame_response

if TYPE_CHECKING:  # relay.py uses this package on an install that has no engine.
    from splatserve.server.calls.services import Services

SUFFIXES = {"png": "png", "jpg": "jpeg", "jpeg": "jpeg", "webp": "webp"}
IMAGES = ("color", *AOV_NAMES)
MAX_JSON_IMAGE_BYTES = 32 << 20

_INLINE_IMAGE_BYTES = 1 << 16
_PIECE_BYTES = 3 << 17  # Base64 needs no padding after a multiple of three.
_ENCODINGS_BY_TYPE = {
    "image/png": frame_pb2.IMAGE_ENCODING_PNG,
    "image/jpeg": frame_pb2.IMAGE_ENCODING_JPEG,
    "image/webp": frame_pb2.IMAGE_ENCODING_WEBP,
}
_FIELDS_BY_OWNER = {
    "camera": plain_fields(scene_pb2.Camera),
    "options": plain_fields(scene_pb2.RenderOptions),
    "output": {
        name: plain_fields(frame_pb2.Output)[name]
        for name in ("quality", "transparent", "depth_range", "postprocess")
    },
}
_OWNERS = {name: owner for owner, fields in _FIELDS_BY_OWNER.items() for name in fields}

# A new field of Camera or RenderOptions becomes a parameter by itself.
PARAMETERS: Mapping[str, Field | None] = {
    **{name: _FIELDS_BY_OWNER[owner][name] for name, owner in _OWNERS.items()},
    "time_seconds": plain_fields(RenderFrameRequest)["time_seconds"],
    "image": None,
}


class Pictures:
    def __init__(self, services: "Services", cache_seconds: int) -> None:
        self._services = services
        self._cache_seconds = cache_seconds
        info = services.engine.info
        self._renderer = f"{info.version} {info.backend} {info.device} {info.inference_provider}"

    async def get(self, call: WebCall) -> web.Response:
        request = _picture_request(call)
        tag = await self._tag(call, request)
        headers = {"ETag": f'"{tag}"', "Cache-Control": self._cache_control(call)}
        if any(held.value in (tag, "*") for held in call.request.if_none_match or ()):
            return web.Response(status=HTTPStatus.NOT_MODIFIED, headers=headers)
        frame = await self._services.render.frame(request, call)
        if await self._tag(call, request) != tag:  # The picture may show either version.
            headers = {"Cache-Control": "no-store"}
        return _image_response(call, frame, headers)

    async def post(self, call: WebCall) -> web.Response:
        documents.read_query(call.request.query, {})
        request = await self._read_request(call)
        wanted = _wanted_image_type(call.headers.get("accept", ""))
        if not request.output.encoding and wanted in _ENCODINGS_BY_TYPE:
            request.output.encoding = _ENCODINGS_BY_TYPE[wanted]
        frame = await self._services.render.frame(request, call)
        if wanted:
            return _image_response(call, frame, {"Cache-Control": "no-store"})
        size_bytes = sum(len(image.data) for image in frame.images.values())
        if size_bytes <= _INLINE_IMAGE_BYTES:
            return documents.json_response(write_frame_response(frame))
        if size_bytes > MAX_JSON_IMAGE_BYTES:
            raise LimitExceededError(
                f"makes {size_bytes:,} bytes of images, and JSON carries at most "
                f"{MAX_JSON_IMAGE_BYTES:,}; compress them, send `Accept: image/*`, or use gRPC",
                "output",
            )
        return _large_json_response(frame)

    async def _read_request(self, call: WebCall) -> RenderFrameRequest:
        text, values = bytearray(), 0
        _check_size(call.request.content_length or 0)
        deadline_seconds = time.monotonic() + REQUEST_SECONDS
        async for chunk in call.body(FIRST_MESSAGE_SECONDS):
            _check_size(len(text) + len(chunk))
            if time.monotonic() > deadline_seconds:
                raise RequestTimeoutError(f"the body must come within {REQUEST_SECONDS:g} seconds")
            charge(call, MessageCost(len(text) + len(chunk)))
            text += chunk
            values += documents.count_values(chunk)
        parser = self._services.parser
        return await documents.parse_json(parser, call, text, values, RenderFrameRequest)

    async def _tag(self, call: WebCall, request: RenderFrameRequest) -> str:
        """Covers all that the picture's bytes depend on."""
        sources, digest = [self._renderer], self._services.engine.repository.digest
        names = {"scene.instances[0].model": call.model}
        if request.output.postprocess:
            names["output.postprocess"] = request.output.postprocess
        for field, name in names.items():
            with within(field):
                pending = digest(name, call.caller)
                # A loaded model's digest is at hand, and waiting would cost a turn of the loop.
                sources.append(
                    pending.result() if pending.done() else await asyncio.wrap_future(pending)
                )
        described = "\n".join(sources).encode() + request.SerializeToString(deterministic=True)
        return hashlib.sha256(described).hexdigest()[:32]

    def _cache_control(self, call: WebCall) -> str:
        seconds = self._cache_seconds
        if call.expires_seconds is not None:
            seconds = max(0, min(seconds, int(call.expires_seconds - time.time())))
        is_private = call.grant.token and call.expires_seconds is None
        return f"{'private' if is_private else 'public'}, max-age={seconds}, must-revalidate"


def _picture_request(call: WebCall) -> RenderFrameRequest:
    values = documents.read_query(call.request.query, PARAMETERS)
    output: dict[str, Any] = {"encoding": SUFFIXES[call.request.match_info["suffix"]]}
    if (image := values.pop("image", "color")) not in IMAGES:
        raise InvalidArgumentError(
            f"must be one of {', '.join(IMAGES)}, not {quoted(image)}", "image"
        )
    if image != "color":
        output |= {"color": False, image: "preview"}
    document = {"scene": {"instances": [{"model": call.model}]}, "output": output}
    for name, value in values.items():
        owner: Any = document.setdefault(_OWNERS[name], {}) if name in _OWNERS else document
        owner[name] = value
    return parse_document(document, RenderFrameRequest(), {})


def _wanted_image_type(accept: str) -> str:
    """Gives the type that the client likes best, if that is an image's."""
    best, best_weight = "", 0.0
    for entry in accept.lower().replace(" ", "").split(","):
        kind, _, weight = entry.partition(";q=")
        try:
            if (number := float(weight or 1)) > best_weight:
                best, best_weight = kind, number
        except ValueError:
            continue
    return best if best.startswith("image/") else ""


def _image_response(call: WebCall, frame: Frame, headers: Mapping[str, str]) -> web.Response:
    image, *_ = frame.images.values()  # This is the colour, if there is any.
    kind = (
        "application/octet-stream" if image.encoding is Encoding.RAW else f"image/{image.encoding}"
    )
    if len(image.data) <= _INLINE_IMAGE_BYTES:
        return web.Response(body=image.data, content_type=kind, headers=headers)
    body = None if call.request.method == "HEAD" else _paced(_pieces(image.data))
    sized = {**headers, "Content-Length": str(len(image.data))}
    return web.Response(body=body, content_type=kind, headers=sized)


def _large_json_response(frame: Frame) -> web.Response:
    """Writes the document without the images' bytes, and puts those in as it is sent."""
    images = {name: image.data for name, image in frame.images.items()}
    emptied = {name: replace(image, data=b"") for name, image in frame.images.items()}
    document = documents.as_document(write_frame_response(replace(frame, images=emptied)))
    contents = [images[name] for name in document["frame"] if name in images]
    first, *rests = json.dumps(document).encode().split(b'"data": ""')
    texts = [first, *(b'"' + rest for rest in rests)]
    texts[:-1] = [text + b'"data": "' for text in texts[:-1]]

    def pieces() -> Iterator[bytes]:
        for text, content in zip(texts, [*contents, b""], strict=True):
            yield text
            yield from map(base64.b64encode, _pieces(content))

    size_bytes = sum(map(len, texts)) + sum(4 * -(-len(each) // 3) for each in contents)
    headers = {"Cache-Control": "no-store", "Content-Length": str(size_bytes)}
    return web.Response(
        body=_paced(pieces()), content_type="application/json", charset="utf-8", headers=headers
    )


def _pieces(data: bytes) -> Iterator[bytes]:
    return (data[start : start + _PIECE_BYTES] for start in range(0, len(data), _PIECE_BYTES))


async def _paced(pieces: Iterable[bytes]) -> AsyncIterator[bytes]:
    """A body in one piece would be copied on the loop, and kept until the connection's next use."""
    for piece in pieces:
        yield piece
        await asyncio.sleep(0)


def _check_size(size_bytes: int) -> None:
    if size_bytes > documents.MAX_JSON_BYTES:
        raise BodyTooLargeError(
            f"a request in JSON has at most {documents.MAX_JSON_BYTES:,} bytes; use gRPC"
        )
