"""HTTP for GitHub's REST API: retries, rate limits, pages and downloads. It knows no endpoint."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic, sleep, time
from typing import TypeVar
from urllib.parse import urlsplit

import requests

from qtest.triage.errors import InputError
from qtest.triage.github.errors import ApiError, NoAnswer, RateLimited, TooLarge
from qtest.triage.github.replies import decode, rate_limit_wait, refusal
from qtest.triage.text import clean

API_VERSION = "2022-11-28"
TRIES = 5
TIMEOUT_SECONDS = 30.0
MAX_WAIT_SECONDS = 15 * 60
MAX_PAGES = 300
_WRITE_INTERVAL_SECONDS = 1.0
_FIRST_POLL_SECONDS = 4
_LONGEST_POLL_SECONDS = 120

T = TypeVar("T")
Query = Mapping[str, str | int]


class _Session(requests.Session):
    """Sends the token to the API's host alone, and never lets ``~/.netrc`` replace it."""

    def __init__(self, token: str) -> None:
        super().__init__()
        self.auth = lambda request: request
        self.headers.update(
            {
                "Accept": "application/vnd.github+json",
                "Authorization": f"Bearer {token}",
                "User-Agent": "qtest",
                "X-GitHub-Api-Version": API_VERSION,
            }
        )

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        if _origin(prepared_request.url or "") != _origin(response.url):
            prepared_request.headers.pop("Authorization", None)


class Client:
    """Sends one request at a time, as GitHub asks. ``needs`` is the permission that an endpoint takes."""

    def __init__(self, api_url: str, token: str) -> None:
        if not re.fullmatch(r"https?://[^\s/@?#\[\]]+(/[^\s?#]*)?", api_url):
            raise InputError(f"the API URL {clean(api_url, 200)!r} is not like https://HOST/api/v3")
        if not re.fullmatch(r"[!-~]+", token):
            raise InputError("the token holds spaces or characters that no token has")
        self._api_url = api_url.rstrip("/")
        self.requests_left = math.inf
        """Of this hour's limit, as GitHub last said."""
        self._last_write = -math.inf
        self._waited = 0.0
        self._session = _Session(token)

    def close(self) -> None:
        self._session.close()

    def get(self, path: str, kind: type[T], needs: str, query: Query | None = None) -> T:
        return self._send(
            "GET", self._api_url + path, needs, lambda reply: decode(reply.content, kind, path), query
        )

    def pages(self, path: str, kind: type[T], needs: str, query: Query | None = None) -> Iterator[T]:
        """Each page of a list, following the ``Link`` header as given."""

        def read(reply: requests.Response) -> tuple[T, str | None]:
            return decode(reply.content, kind, path), reply.links.get("next", {}).get("url")

        page, following = self._send(
            "GET", self._api_url + path, needs, read, {"per_page": 100, **(query or {})}
        )
        for _ in range(MAX_PAGES):
            yield page
            if following is None:
                return
            if not self._is_api(following):
                raise ApiError(f"GET {path}: the next page is on another host, which must not get the token")
            page, following = self._send("GET", following, needs, read)
        raise ApiError(f"GET {path}: has more than {MAX_PAGES} pages")

    def download(self, path: str, target: Path, needs: str, limit: int) -> None:
        """Save at most ``limit`` bytes. If that fails, no partial file stays."""

        def save(reply: requests.Response) -> None:
            with target.open("wb") as file:
                for chunk in reply.iter_content(2**16):
                    file.write(chunk)
                    if file.tell() > limit:
                        raise TooLarge(f"larger than the limit of {limit:,} bytes")

        try:
            self._send("GET", self._api_url + path, needs, save)
        except InputError:
            target.unlink(missing_ok=True)
            raise

    def write(self, method: str, path: str, needs: str, body: object = None) -> bytes:
        """A POST that gets no answer is not repeated: only the caller can find out whether it arrived."""
        sleep(max(0.0, self._last_write + _WRITE_INTERVAL_SECONDS - monotonic()))
        try:
            return self._send(method, self._api_url + path, needs, lambda reply: reply.content, body=body)
        finally:
            self._last_write = monotonic()

    def back_off(self, tries_made: int) -> None:
        sleep(2 ** (tries_made - 1))

    def poll(self, is_done: Callable[[], bool], seconds: float) -> float | None:
        """Ask ever less often. Returns what is left of ``seconds``, or ``None`` if they were not enough."""
        interval = _FIRST_POLL_SECONDS
        while seconds >= interval:
            sleep(interval)
            seconds -= interval
            if is_done():
                return seconds
            interval = min(2 * interval, _LONGEST_POLL_SECONDS)
        return None

    def _send(
        self,
        method: str,
        url: str,
        needs: str,
        read: Callable[[requests.Response], T],
        query: Query | None = None,
        body: object = None,
    ) -> T:
        """``read`` runs within the loop, so that a body that breaks off is fetched again."""
        action = f"{method} {urlsplit(url).path}"
        for tries_made in range(1, TRIES + 1):
            try:
                with self._session.request(
                    method, url, params=query, json=body, timeout=TIMEOUT_SECONDS, stream=True
                ) as reply:
                    self._note_limit(reply)
                    if reply.ok:
                        return read(reply)
                    if (wait := rate_limit_wait(reply, tries_made)) is not None:
                        self._sit_out(wait, tries_made)
                        continue
                    if reply.status_code < 500 and self._is_api(reply.url):
                        raise refusal(reply, action, needs)
                    if reply.status_code < 500:
                        raise ApiError(
                            f"{action}: the storage host answered {reply.status_code}", reply.status_code
                        )
                    trouble = f"status {reply.status_code}"
            except requests.RequestException as error:
                # Its text would show the signed address of a download.
                trouble = type(error).__name__
            if method == "POST" or tries_made == TRIES:
                break
            self.back_off(tries_made)
        raise NoAnswer(f"{action}: no answer from {urlsplit(url).netloc} ({trouble})")

    def _note_limit(self, reply: requests.Response) -> None:
        """After a redirect, the first reply is the API's."""
        left = next(iter(reply.history), reply).headers.get("X-RateLimit-Remaining", "")
        if left.isdecimal():
            self.requests_left = int(left)

    def _sit_out(self, wait: float, tries_made: int) -> None:
        self._waited += wait
        if self._waited > MAX_WAIT_SECONDS or tries_made == TRIES:
            until = datetime.fromtimestamp(time() + wait, UTC)
            raise RateLimited(f"GitHub's rate limit is used up; try again after {until:%H:%M} UTC")
        sleep(wait)

    def _is_api(self, url: str) -> bool:
        return _origin(url) == _origin(self._api_url)


def _origin(url: str) -> list[str]:
    return url.lower().split("/")[:3]
