"""Log lines, as text or JSON. They name the run that they concern, and hold no payload or key."""

import json
import logging
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, Protocol

from fanout_platform.environment import choice
from fanout_platform.observability.masking import mask, mask_within

# These exceptions' messages are about code. Those of others may quote a user's data.
SAFE_TO_SHOW = (AttributeError, ImportError, NameError)
LIBRARIES = {"django": "ERROR", "psycopg": "ERROR", "django-q": "WARNING", "uvicorn": "WARNING"}


class Subject(Protocol):
    def log_fields(self) -> dict[str, Any]: ...


# Set by `--reload`, whose one reader is the developer. Tracebacks may quote a user's data.
shows_tracebacks = False

subject: ContextVar[Subject | None] = ContextVar("log_subject", default=None)


def configuration() -> dict[str, Any]:
    """Django's LOGGING. It leaves the root logger to the program."""
    level = choice("FANOUT_LOG_LEVEL", "info", "debug", "warning", "error").upper()
    style = choice("FANOUT_LOG_FORMAT", "text", "json")
    formatter = {"()": Formatter, "as_json": style == "json", "with_messages": level == "DEBUG"}
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"fanout": formatter},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "fanout"}},
        "loggers": {
            name: {"handlers": ["stderr"], "level": threshold, "propagate": False}
            for name, threshold in {"fanout_apps": level, **LIBRARIES}.items()
        },
    }


def show_own_lines() -> None:
    """For the command in an existing project, whose LOGGING stays as it is."""
    ours, wanted = logging.getLogger("fanout_apps"), configuration()
    ours.setLevel(ours.level or wanted["loggers"]["fanout_apps"]["level"])
    if not ours.hasHandlers():
        options = wanted["formatters"]["fanout"]
        ours.addHandler(handler := logging.StreamHandler())
        handler.setFormatter(options.pop("()")(**options))


def adopt_root() -> None:
    """In Fanout's own processes, send other loggers to our handler, unless they have one."""
    ours = logging.getLogger("fanout_apps")
    if ours.handlers and not ours.propagate:
        logging.basicConfig(handlers=ours.handlers)
        logging.captureWarnings(True)


class Formatter(logging.Formatter):
    """Adds the current subject's fields, and those given as `extra={"fields": ...}`."""

    def __init__(self, *, as_json: bool, with_messages: bool) -> None:
        super().__init__()
        self.as_json, self.with_messages = as_json, with_messages

    def format(self, record: logging.LogRecord) -> str:
        current, given = subject.get(), getattr(record, "fields", None)
        fields = current.log_fields() if current else {}
        fields |= given if isinstance(given, dict) else {}
        error = record.exc_info[1] if record.exc_info else None
        stack = self._describe(error, record.name) if error else ""
        if not self.as_json:
            words = [self.formatTime(record), record.levelname, record.getMessage()]
            text = " ".join([*words, *(f"{name}={value}" for name, value in fields.items())])
            return mask(f"{text}\n{stack}" if stack else text)
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
            **fields,
        }
        return json.dumps(mask_within(line | {"exception": stack} if stack else line))

    def _describe(self, error: BaseException, logger: str) -> str:
        is_ours = logger.partition(".")[0] in ("fanout_apps", "asyncio", *LIBRARIES)
        if self.with_messages or not is_ours:
            return "".join(traceback.format_exception(error)).rstrip()
        frames = "".join(traceback.format_tb(error.__traceback__))
        hidden = "(FANOUT_LOG_LEVEL=debug shows its message)"
        return (
            f"Traceback (most recent call last):\n{frames}"
            f"{type(error).__name__}: {error if isinstance(error, SAFE_TO_SHOW) else hidden}"
        )
