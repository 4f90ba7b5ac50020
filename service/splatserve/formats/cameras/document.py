"""Parsed JSON, and checked values out of it."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from splatserve.formats.text import read_text
from splatserve.scene.errors import InvalidArgumentError, quoted

Fields = Mapping[str, Any]

_MAX_BYTES = 128 << 20  # over 100,000 views with a matrix and intrinsics each


def load_json(path: Path) -> object:
    text = read_text(path, _MAX_BYTES)
    if not text.strip():
        raise InvalidArgumentError("is empty")
    if text.startswith("version https://git-lfs"):
        raise InvalidArgumentError("is a Git LFS pointer; fetch the file with `git lfs pull`")
    if text.lstrip().startswith("<"):
        raise InvalidArgumentError("is an HTML or XML page, not JSON")
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except InvalidArgumentError:
        raise
    except json.JSONDecodeError as error:
        near = quoted(text[max(0, error.pos - 15) : error.pos + 15])
        raise InvalidArgumentError(f"is not valid JSON: {error}, near {near}") from error
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"is not valid JSON: {error}") from error


def as_fields(value: object) -> Fields:
    """A JSON object. A null counts as a key that is left out."""
    if not isinstance(value, dict):
        raise InvalidArgumentError(f"must be a JSON object, not {quoted(value)}")
    return {key: each for key, each in value.items() if each is not None}


def required(fields: Fields, key: str) -> Any:
    if key not in fields:
        raise InvalidArgumentError("is missing", key)
    return fields[key]


def required_list(fields: Fields, key: str) -> list[object]:
    if not isinstance(value := required(fields, key), list):
        raise InvalidArgumentError(f"must be a list, not {quoted(value)}", key)
    return value


def text_of(fields: Fields, key: str, default: str = "") -> str:
    value = fields.get(key, default)
    if not isinstance(value, str | int):  # an image may be named by its number
        raise InvalidArgumentError(f"must be text, not {quoted(value)}", key)
    return str(value)


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InvalidArgumentError(f"has the key {quoted(key)} twice in one object; keep one")
    return fields
