"""Shows a run's progress: one line that rewrites itself on a terminal, and a line now and then in a log."""

import shutil
from collections import Counter
from contextlib import suppress
from time import monotonic
from typing import TextIO

from qtest.triage.formats import events
from qtest.triage.model.results import Outcome
from qtest.triage.wording import count

MAX_FAILURE_LINES = 50
TERMINAL_INTERVAL = 0.1
LOG_INTERVAL = 30.0


class Progress:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._live = stream.isatty()
        self._began = self._shown = monotonic()
        self._total = 0
        self._outcomes: Counter[str] = Counter()
        self._repeating = False

    def observe(self, event: events.Event) -> None:
        if self._repeating:
            return
        if isinstance(event, events.Tried):
            self._count(event)
        elif isinstance(event, events.Collected):
            self._total = len(event.tests)
            self.say(f"Collected {count(self._total, 'test')}.")
        elif self._live and isinstance(event, events.Collecting) and event.node and not self._total:
            self._update(f"Collecting {event.node}")

    def _count(self, event: events.Tried) -> None:
        outcome = event.result.outcome
        self._outcomes[
            "failed" if outcome.failing else "passed" if outcome is Outcome.PASSED else "skipped"
        ] += 1
        if outcome.failing and self._outcomes["failed"] <= MAX_FAILURE_LINES:
            self.say(f"{outcome.upper().replace('_', ' ')} {event.test}")
        if monotonic() - self._shown > (TERMINAL_INTERVAL if self._live else LOG_INTERVAL):
            self._update(self._status())

    def _status(self) -> str:
        counts = ", ".join(f"{number:,} {name}" for name, number in self._outcomes.items())
        return f"[{self._outcomes.total():,}/{self._total:,}] {counts} in {monotonic() - self._began:.0f} s"

    def end_first_pass(self) -> None:
        self._repeating = True
        if self._outcomes:
            self.say(self._status())

    def _update(self, text: str) -> None:
        self._shown = monotonic()
        if self._live:
            self._write(text[: shutil.get_terminal_size().columns - 1], end="")
        else:
            self.say(text)

    def say(self, text: str) -> None:
        self._write(text, end="\n")

    def _write(self, text: str, end: str) -> None:
        """An id cannot steer the terminal, and a reader that has gone away does not end the run."""
        shown = "".join(
            character if character.isprintable() else ascii(character)[1:-1] for character in text
        )
        with suppress(OSError):
            print("\r\x1b[K" * self._live + shown, end=end, file=self._stream, flush=True)
