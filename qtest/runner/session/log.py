"""Passes pytest's output on to ``pytest.log`` without its secrets, and picks out what the user is to see."""

import json
import os
import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from qtest.protocol.sections import VARIABLES, Section
from qtest.triage.masking import learn_secrets
from qtest.triage.text import clean

LAST_LINES = 40
MAX_SUMMARY_LINES = 5_000
MAX_HELD = 2**20
"""Beyond so many bytes, a line or a key is passed on without waiting for its end."""

_MARK = re.compile(f"({'|'.join(map(re.escape, Section))})")
_VARIABLES = re.compile(re.escape(VARIABLES) + r"(.*)\n")


class Log:
    """One session's. Its processes write to ``raw``, which has no name, so that nothing unmasked is kept."""

    def __init__(self, raw: IO[bytes], path: Path, show: Callable[[str], None]) -> None:
        self._raw = raw
        self._path = path
        self._show = show
        self._read = 0
        self._held = b""
        self._section = Section.LOGGED
        self._last: deque[str] = deque(maxlen=LAST_LINES)
        self.summary: deque[str] = deque(maxlen=MAX_SUMMARY_LINES)

    @property
    def last_words(self) -> str:
        return "\n".join(self._last).strip()

    def note(self, text: str) -> None:
        self._write(clean(f"\n[qtest] {text}\n"))

    def follow(self) -> None:
        """Takes whole lines only, since half a secret is not recognised."""
        while chunk := os.pread(self._raw.fileno(), MAX_HELD, self._read):
            self._read += len(chunk)
            held = self._held + chunk
            end = held.rfind(b"\n") + 1
            if (key := held.rfind(b"-----BEGIN ")) > held.rfind(b"-----END ", 0, end):
                end = held.rfind(b"\n", 0, key) + 1
            if len(held) - end > MAX_HELD:
                end = max(held.rfind(b"\n"), held.rfind(b" "), MAX_HELD) + 1
            self._held = held[end:]
            self._take(held[:end])

    def finish(self) -> None:
        self.follow()
        self._take(self._held)
        self._held = b""

    def _take(self, content: bytes) -> None:
        text = _VARIABLES.sub(_learn, content.decode("utf-8", "replace"))
        for part in filter(None, _MARK.split(text)):
            if _MARK.fullmatch(part):
                self._section = Section(part)
            else:
                self._pass_on(clean(part))

    def _pass_on(self, text: str) -> None:
        self._write(text)
        lines = text.splitlines()
        self._last += lines
        if self._section is Section.SUMMARY:
            self.summary += lines
        elif self._section is Section.LIVE:
            for line in lines:
                self._show(line)

    def _write(self, text: str) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)  # A test may have removed it.
        with self._path.open("a", encoding="utf-8") as file:
            file.write(text)


def _learn(found: re.Match[str]) -> str:
    with suppress(ValueError):
        learn_secrets(json.loads(found[1]))
    return ""
