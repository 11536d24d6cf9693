"""Every refusal that Fanout gives, in Python and as an RFC 9457 problem document."""

import difflib
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any


class FanoutError(Exception):
    """A refusal: `code` is stable, and `detail` names the cause and the remedy."""

    status = 400
    retry_after: float | None = None

    def __init__(self, code: str, detail: str, status: int | None = None) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail
        self.status = status or self.status

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"

    def as_problem(self) -> dict[str, Any]:
        return {
            "type": "about:blank",
            "title": HTTPStatus(self.status).phrase,
            "status": self.status,
            "code": self.code,
            "detail": self.detail,
        }


class LimitExceeded(FanoutError):
    """The request is past a limit on width, depth, descendants or size."""


class Unauthorized(FanoutError):
    """The key is missing, unknown, expired or revoked."""

    status = 401


class Forbidden(FanoutError):
    """The key's role does not allow this."""

    status = 403


class NotFound(FanoutError):
    """There is no such thing in this tenant."""

    status = 404


class Conflict(FanoutError):
    """The request does not fit what has already happened."""

    status = 409


class Unavailable(FanoutError):
    """A server that Fanout needs cannot be reached or started."""

    status = 503


class ChildFailed(FanoutError):
    """The outputs of a map were asked for, and a child has none."""

    status = 409


LIMIT_CODES = {
    "budget_exceeded",
    "width_exceeded",
    "depth_exceeded",
    "capabilities_exceeded",
    "descendants_exceeded",
    "schedules_exceeded",
    "too_large",
    "too_deep",
}


def from_problem(problem: dict[str, Any]) -> FanoutError:
    """The error that a server raised, from the document that it sent."""
    by_status = {
        kind.status: kind for kind in (Unauthorized, Forbidden, NotFound, Conflict, Unavailable)
    }
    code, status = problem["code"], problem["status"]
    kind = LimitExceeded if code in LIMIT_CODES else by_status.get(status, FanoutError)
    return kind(code, problem["detail"], status)


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    near = difflib.get_close_matches(name, list(known), cutoff=0.5)
    return f"Did you mean {' or '.join(near)}?" if near else None


def not_found(noun: str, public_id: str) -> NotFound:
    return NotFound(
        "not_found",
        f"There is no {noun} {public_id[:80]!r} in this tenant. Check the id and the key.",
    )


def no_previous_stage() -> FanoutError:
    return FanoutError(
        "no_previous_stage",
        "previous() is for runs in the second or a later stage of an execution.",
    )


def not_nested(fanout_id: str) -> FanoutError:
    cause = f"This run did not dispatch {fanout_id[:80]!r}, so it cannot join it."
    return FanoutError("not_nested", cause)
