"""Writes a file whole or not at all."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def partial_file(path: Path) -> Iterator[Path]:
    """Gives a file to write, which replaces `path` in one step. A failure leaves what was there."""
    partial = path.with_name(f".splatserve-{secrets.token_hex(8)}")
    try:
        yield partial
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()
