"""Messages from the JSON and TOML that people write.

Protobuf's own JSON mapping converts each value. This module walks the message's descriptor around
it, to name the place of a mistake and to accept what people write by hand: a matrix as rows, a
tensor as a bare list, an enum's short name, and TOML's `inf`. A new field needs no code here.
"""

import base64
import math
import string
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from splatserve.scene.errors import InvalidArgumentError, quoted, within
from splatserve.scene.foreground import giving_way
from splatserve.scene.spelling import suggestion

_Message = TypeVar("_Message", bound=Message)
_Field = Any  # a FieldDescriptor, whose class depends on protobuf's implementation

_BASE64_PIECE = 1 << 15
_NOT_BASE64 = bytes(set(range(256)) - set(f"{string.ascii_letters}{string.digits}+/-_".encode()))

_FLOATS = (FieldDescriptor.TYPE_DOUBLE, FieldDescriptor.TYPE_FLOAT)
_WANTED_BY_TYPE = {
    **dict.fromkeys(_FLOATS, "a number"),
    FieldDescriptor.TYPE_UINT32: "a whole number from 0 to 4294967295",
    FieldDescriptor.TYPE_BOOL: "true or false",
    FieldDescriptor.TYPE_STRING: "text",
    FieldDescriptor.TYPE_BYTES: "text in base64",
}


def parse_document(document: object, message: _Message, hints: Mapping[str, str]) -> _Message:
    """Fills `message` from a parsed object, and returns it.

    `hints` answer unknown keys that are no misspelling, for which the closest match would mislead.
    They are looked up in lower case, without underscores.
    """
    fields = message.DESCRIPTOR.fields
    by_key = _fields_by_key(message.DESCRIPTOR)
    seen = set()
    for key, value in _object(document).items():
        if value is None:
            continue
        if (field := by_key.get(key)) is None:
            hint = suggestion(key, [each.name for each in fields], "keys")
            if key.lower() not in by_key:
                hint = hints.get(key.lower().replace("_", ""), hint)
            raise InvalidArgumentError(f"unknown key {quoted(key)}; {hint}")
        if field.name in seen:
            raise InvalidArgumentError("is given in both spellings; keep one", field.name)
        seen.add(field.name)
        if value != []:  # protobuf may print an unset field as null or as []
            _parse_field(value, message, field, hints)
    return message


def to_document(message: Message) -> dict[str, Any]:
    """Returns the fields that are set, under their own names, ready for `json.dump`."""
    return json_format.MessageToDict(message, preserving_proto_field_name=True)


@cache
def _fields_by_key(descriptor: Any) -> Mapping[str, _Field]:
    return {key: field for field in descriptor.fields for key in (field.json_name, field.name)}


def _parse_field(value: object, owner: Message, field: _Field, hints: Mapping[str, str]) -> None:
    target = getattr(owner, field.name)
    if field.message_type is None:
        with within(field.name):
            _parse_scalars(value, owner, field, repeated=hasattr(target, "extend"))
    elif isinstance(target, Message):
        target.SetInParent()
        with within(field.name):
            parse_document(value, target, hints)
    elif field.message_type.GetOptions().map_entry:
        with within(field.name):
            entries = _object(value)
        for key, entry in entries.items():
            with within(f"{field.name}[{quoted(key)}]"):
                if key.encode(errors="replace").decode() != key:
                    raise InvalidArgumentError("has half of a character for its name")
                if isinstance(entry, list) and hasattr(target[key], "values"):
                    parse_document({"values": entry}, target[key], hints)
                else:
                    parse_document(entry, target[key], hints)
    elif isinstance(value, list):
        for index, entry in enumerate(giving_way(value)):
            with within(f"{field.name}[{index}]"):
                parse_document(entry, target.add(), hints)
    else:
        raise InvalidArgumentError(f"must be a list, not {quoted(value)}", field.name)


def _parse_scalars(value: object, owner: Message, field: _Field, *, repeated: bool) -> None:
    try:
        if repeated and not isinstance(value, list):
            raise TypeError
        spelt = [_spelt(x, field) for x in _flat(value)] if repeated else _spelt(value, field)
        if field.type == FieldDescriptor.TYPE_BYTES and isinstance(spelt, str):
            setattr(owner, field.name, _from_base64(spelt))
        else:
            json_format.ParseDict({field.name: spelt}, owner)
    except (json_format.ParseError, TypeError, ValueError, OverflowError, RecursionError):
        wanted = _WANTED_BY_TYPE.get(field.type, "a whole number")
        if field.enum_type is not None:
            wanted = f"one of {', '.join(list(_short_names(field))[1:])}"
        wanted = f"a list, each item {wanted}" if repeated else wanted
        raise InvalidArgumentError(f"must be {wanted}, not {quoted(value)}") from None


def _from_base64(text: str) -> bytes:
    """Takes what protobuf takes, but in pieces, between which a server's other threads can run."""
    pieces, rest = [], b""
    for start in giving_way(range(0, len(text), _BASE64_PIECE)):
        digits = rest + text[start : start + _BASE64_PIECE].encode().translate(None, _NOT_BASE64)
        whole = len(digits) - len(digits) % 4
        pieces.append(base64.urlsafe_b64decode(digits[:whole]))
        rest = digits[whole:]
    return b"".join([*pieces, base64.urlsafe_b64decode(rest + b"==")])


def _flat(value: Any) -> list[object]:
    """Joins nested rows. Empty or unequal rows are left as they are, and so are refused."""
    while all(isinstance(row, list) and row and len(row) == len(value[0]) for row in value):
        value = [item for row in value for item in row]
    return list(value)


def _spelt(value: object, field: _Field) -> object:
    """Returns one value as protobuf's JSON mapping spells it."""
    if field.type in (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES):
        return value
    if isinstance(value, bool) != (field.type == FieldDescriptor.TYPE_BOOL):
        raise TypeError  # protobuf would read true as 1
    if field.enum_type is not None:
        return _enum_name(value, field)
    if isinstance(value, str) and not value.isdigit():
        with suppress(ValueError):
            value = float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value


def _enum_name(value: object, field: _Field) -> str:
    """Takes a name, a short name or a number. Protobuf would let any number through."""
    names = _short_names(field)
    for each in field.enum_type.values:
        names[each.name.lower()] = names[str(each.number)] = each.name
    if (name := names.get(str(value).lower())) is None:
        raise ValueError
    return name


def _short_names(field: _Field) -> dict[str, str]:
    """Maps "fisheye" to "LENS_FISHEYE". The first name of every enum is PREFIX_UNSPECIFIED."""
    names = [value.name for value in field.enum_type.values]
    prefix = names[0].removesuffix("UNSPECIFIED")
    return {name.removeprefix(prefix).lower(): name for name in names}


def _object(value: object) -> dict[str, object]:
    if not isinstance(value, dict):
        raise InvalidArgumentError(f"must be a JSON object, not {quoted(value)}")
    return value
