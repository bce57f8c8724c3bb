"""What a reply of GitHub's means: its content, a rate limit, or a refusal and its remedy."""

from time import time
from typing import TypeVar

import msgspec
from requests import Response

from qtest.triage.github.errors import ApiError
from qtest.triage.text import clean

T = TypeVar("T")

_DAY_SECONDS = 86_400


class _Problem(msgspec.Struct):
    message: str


def decode(content: bytes, kind: type[T], source: str) -> T:
    try:
        return msgspec.json.decode(content, type=kind)
    except msgspec.DecodeError as error:
        raise ApiError(f"{source}: the reply is not what GitHub's API sends: {error}") from error


def rate_limit_wait(reply: Response, tries_made: int) -> float | None:
    """The seconds to wait if the reply is a rate limit. A 403 may be a missing permission instead."""
    if reply.status_code not in (403, 429):
        return None
    after, reset = (reply.headers.get(name, "") for name in ("Retry-After", "X-RateLimit-Reset"))
    if after.isdecimal():
        return min(int(after), _DAY_SECONDS)
    if reply.headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
        return min(max(int(reset) - time(), 0) + 1, _DAY_SECONDS)
    if reply.status_code == 429 or "rate limit" in _message(reply).lower():
        return 60.0 * tries_made
    return None


def refusal(reply: Response, action: str, needs: str) -> ApiError:
    status = reply.status_code
    permission = f"'{needs}: {'read' if reply.request.method == 'GET' else 'write'}'"
    if accepted := reply.headers.get("X-Accepted-GitHub-Permissions"):
        permission += f" ({accepted})"
    advice = {
        401: "; the token is wrong or has expired",
        403: f"; the token needs the permission {permission}",
        404: f"; it does not exist, or the token lacks the permission {permission}",
    }
    return ApiError(f"{action}: {status} {_message(reply)}{advice.get(status, '')}", status)


def _message(reply: Response) -> str:
    try:
        return clean(msgspec.json.decode(reply.content, type=_Problem).message, 200)
    except (msgspec.DecodeError, UnicodeError):
        return reply.reason
