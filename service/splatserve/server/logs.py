"""The server's log: one record a line, readable or as JSON, with the call's request id."""

import enum
import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime

request_id: ContextVar[str] = ContextVar("request_id", default="")


class LogFormat(enum.StrEnum):
    TEXT = "text"
    JSON = "json"


class LogLevel(enum.StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def configure_logging(log_format: LogFormat, level: LogLevel) -> None:
    """Sends the process's log to standard error. Libraries' records show from warnings up."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if log_format is LogFormat.JSON else _TextFormatter())
    handler.addFilter(_is_not_a_client_leaving)
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("splatserve").setLevel(level.name)


def _is_not_a_client_leaving(record: logging.LogRecord) -> bool:
    """gRPC logs a traceback if a deadline passes just as its response is being written."""
    return not record.getMessage().startswith("ExecuteBatchError raised in core by servicer")


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        call = f" [{request_id.get()}]" if request_id.get() else ""
        lines = [f"{_timestamp(record)} {record.levelname}{call}: {record.getMessage()}"]
        if record.exc_info:
            lines += self.formatException(record.exc_info).splitlines()
        # Escaped and indented, no text from a client or a model can pass for a record.
        return "\n    ".join(map(_printable, lines))


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": _timestamp(record),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if request_id.get():
            entry["request_id"] = request_id.get()
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def _timestamp(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
