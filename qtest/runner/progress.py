"""Shows a run's progress: a bar on a terminal, and a line now and then in a log."""

from collections import Counter
from contextlib import suppress
from time import monotonic
from typing import Self, TextIO

from qtest.triage.formats import events
from qtest.triage.model.results import Outcome
from qtest.triage.render.console import plain
from qtest.triage.wording import count

MAX_FAILURE_LINES = 50
LOG_INTERVAL = 30.0

_KINDS = {Outcome.PASSED: "passed", Outcome.SKIPPED: "skipped", Outcome.XFAILED: "expected to fail"}


class _Log:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._shown = monotonic()

    def line(self, text: str, style: str) -> None:
        print(text, file=self._stream, flush=True)

    def update(self, status: str, done: int, total: int) -> None:
        if done and monotonic() - self._shown > LOG_INTERVAL:
            self._shown = monotonic()
            self.line(f"[{done:,}/{total:,}] {status}", "")

    def stop(self) -> None:
        pass


class _Terminal:
    def __init__(self, stream: TextIO) -> None:
        from rich import progress
        from rich.console import Console
        from rich.table import Column

        self._bar = progress.Progress(
            progress.BarColumn(bar_width=24),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn(
                "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)
            ),
            console=Console(file=stream),
            expand=True,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("", total=None)

    def line(self, text: str, style: str) -> None:
        self._bar.console.out(text, style=style, highlight=False)

    def update(self, status: str, done: int, total: int) -> None:
        self._bar.update(self._task, description=status, completed=done, total=total or None)
        self._bar.start()

    def stop(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


class Progress:
    """Once ``verbose`` is set, every try gets a line. A reader that has gone away does not end the run."""

    def __init__(self, stream: TextIO) -> None:
        self._display = _Terminal(stream) if stream.isatty() else _Log(stream)
        self.verbose = False
        self._began = monotonic()
        self._total = 0
        self._outcomes: Counter[str] = Counter()
        self._repeating = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def observe(self, event: events.Event) -> None:
        if isinstance(event, events.Tried):
            self._tried(event)
        elif self._repeating:
            return
        elif isinstance(event, events.Collected):
            self._total = len(event.tests)
            self.say(f"Collected {count(self._total, 'test')}.")
            self._update("")
        elif isinstance(event, events.Collecting) and event.node and not self._total:
            self._update(plain(f"Collecting {event.node}"))

    def _tried(self, event: events.Tried) -> None:
        outcome = event.result.outcome
        if not self._repeating:
            self._outcomes[_KINDS.get(outcome, "failed")] += 1
            self._update(self._status())
        is_news = outcome.failing and not self._repeating and self._outcomes["failed"] <= MAX_FAILURE_LINES
        if is_news or self.verbose:
            self.say(f"{outcome.upper().replace('_', ' ')} {event.test}", "red" if outcome.failing else "")

    def _status(self) -> str:
        return ", ".join(f"{number:,} {name}" for name, number in self._outcomes.items())

    def end_first_pass(self) -> None:
        self._repeating = True
        self._stop()
        if done := self._outcomes.total():
            self.say(f"[{done:,}/{self._total:,}] {self._status()} in {monotonic() - self._began:.0f} s")

    def say(self, text: str, style: str = "") -> None:
        with suppress(OSError):
            self._display.line(plain(text), style)

    def _update(self, status: str) -> None:
        with suppress(OSError):
            self._display.update(status, self._outcomes.total(), self._total)

    def _stop(self) -> None:
        with suppress(OSError):
            self._display.stop()
