"""Messages from JSON bodies and from query strings, and answers and errors as JSON."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, TypeVar

from aiohttp import web
from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from splatserve.scene.errors import (
    InvalidArgumentError,
    LimitExceededError,
    SplatserveError,
    quoted,
)
from splatserve.scene.spelling import suggestion
from splatserve.server.calls.call import Call, MessageCost
from splatserve.server.calls.parsing import Parser, charge
from splatserve.server.web.call import RequestTimeoutError
from splatserve.wire.documents import parse_document
from splatserve.wire.signing import SIGNED_PARAMETERS

M = TypeVar("M", bound=Message)
Field = Any  # This is a FieldDescriptor, whose class depends on protobuf's implementation.

# Python's JSON parser keeps the GIL to the end, so these are lower than the limits on gRPC.
MAX_JSON_BYTES = 16 << 20
MAX_JSON_VALUES = 200_000

_VALUES_PER_PART = 4  # That many values of JSON cost as much time and memory as a part does.
_PASSED_OVER = (*SIGNED_PARAMETERS, "v")  # A page sets `v` to get past caches.
_FLAGS = {"true": True, "1": True, "false": False, "0": False}


class BodyTooLargeError(LimitExceededError):
    """HTTP has a status of its own for this limit."""


_STATUSES = {
    "INVALID_ARGUMENT": HTTPStatus.BAD_REQUEST,
    "UNAUTHENTICATED": HTTPStatus.UNAUTHORIZED,
    "PERMISSION_DENIED": HTTPStatus.FORBIDDEN,
    "NOT_FOUND": HTTPStatus.NOT_FOUND,
    "FAILED_PRECONDITION": HTTPStatus.UNPROCESSABLE_ENTITY,
    "RESOURCE_EXHAUSTED": HTTPStatus.TOO_MANY_REQUESTS,
    "UNAVAILABLE": HTTPStatus.SERVICE_UNAVAILABLE,
    "DEADLINE_EXCEEDED": HTTPStatus.GATEWAY_TIMEOUT,
}
_STATUSES_BY_CLASS: Mapping[type, HTTPStatus] = {
    BodyTooLargeError: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    RequestTimeoutError: HTTPStatus.REQUEST_TIMEOUT,
}
_ERROR_HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "1"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "1"},
}


def count_values(text: bytes) -> int:
    """Gives an upper bound, and adds up over the pieces of a document."""
    return text.count(b",") + text.count(b"[") + text.count(b"{")


async def parse_json(
    parser: Parser, call: Call, text: bytes | bytearray, values: int, kind: type[M]
) -> M:
    if values > MAX_JSON_VALUES:
        raise LimitExceededError(
            f"the request has over {MAX_JSON_VALUES:,} values; split it, or use gRPC"
        )
    charge(call, MessageCost(2 * len(text), values // _VALUES_PER_PART))
    return await parser.convert(call, lambda data: _read_json(data, kind()), text)


def read_query(query: Mapping[str, str], fields: Mapping[str, Field | None]) -> dict[str, Any]:
    """Gives each parameter as JSON would hold it. One that has no field stays text."""
    values: dict[str, Any] = {}
    for name, text in query.items():
        if name in _PASSED_OVER:
            continue
        if name not in fields:
            hint = suggestion(name, list(fields), "parameters") if fields else "this takes none"
            raise InvalidArgumentError(f"unknown parameter {quoted(name)}; {hint}")
        if name in values:
            raise InvalidArgumentError("is given twice; keep one", name)
        field = fields[name]
        if field is not None and is_repeated(field):
            values[name] = text.split(",")
        elif field is not None and field.type == FieldDescriptor.TYPE_BOOL:
            values[name] = _FLAGS.get(text, text)
        else:
            values[name] = text
    return values


def plain_fields(kind: type[Message]) -> Mapping[str, Field]:
    """The fields that a query string can hold."""
    return {field.name: field for field in kind.DESCRIPTOR.fields if field.message_type is None}


def is_repeated(field: Field) -> bool:
    if hasattr(field, "is_repeated"):  # Protobuf 6 brought this in place of `label`.
        return bool(field.is_repeated)
    return bool(field.label == FieldDescriptor.LABEL_REPEATED)


def as_document(message: Message) -> dict[str, Any]:
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


def json_response(message: Message) -> web.Response:
    return web.json_response(as_document(message), headers={"Cache-Control": "no-store"})


def http_status(error: SplatserveError) -> HTTPStatus:
    usual = _STATUSES.get(error.status, HTTPStatus.INTERNAL_SERVER_ERROR)
    return _STATUSES_BY_CLASS.get(type(error), usual)


def error_document(error: SplatserveError, request_id: str, code: int = 0) -> dict[str, Any]:
    described = {
        "code": code or http_status(error).value,
        "status": error.status,
        "reason": error.reason,
        "message": error.message,
        "field": error.field,
        "request_id": request_id,
    }
    return {"error": described}


def error_response(error: SplatserveError, request_id: str = "", code: int = 0) -> web.Response:
    document = error_document(error, request_id, code)
    status = document["error"]["code"]
    headers = {"Cache-Control": "no-store", **_ERROR_HEADERS.get(status, {})}
    return web.json_response(document, status=status, headers=headers)


def _read_json(text: bytes | bytearray, message: M) -> M:
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise InvalidArgumentError(f"the request is no valid JSON: {error}") from None
    except (ValueError, RecursionError):
        raise InvalidArgumentError(
            "the request must be JSON in UTF-8, without endless numbers or nesting"
        ) from None
    return parse_document(document, message, {})
