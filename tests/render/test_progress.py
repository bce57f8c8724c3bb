"""Progress on a terminal and in a log."""

import io
import os
import pty

from qtest.runner.progress import Progress
from qtest.triage.formats import events
from tests.render.reports import PASSED, failed

TESTS = ("a.py::test_a", "a.py::test_b[red]")


def follow(progress):
    with progress:
        progress.observe(events.Collected(TESTS))
        for test, result in zip(TESTS, (PASSED, failed("KeyError")), strict=True):
            progress.observe(events.Tried("1", test, result))
        progress.end_first_pass()


def test_a_terminal_gets_a_bar_and_its_cursor_back(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    ours, theirs = pty.openpty()
    with open(theirs, "w", encoding="utf-8") as stream:
        follow(Progress(stream))
        shown = ""
        while "[2/2]" not in shown:
            shown += os.read(ours, 65536).decode(errors="replace")
    os.close(ours)
    assert "100%" in shown
    assert "FAILED a.py::test_b[red]" in shown
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l")


def test_a_log_gets_plain_lines_and_every_test_if_verbose():
    stream = io.StringIO()
    progress = Progress(stream)
    progress.verbose = True
    follow(progress)
    assert stream.getvalue().splitlines()[:3] == [
        "Collected 2 tests.",
        f"PASSED {TESTS[0]}",
        f"FAILED {TESTS[1]}",
    ]
    assert "[2/2] 1 passed, 1 failed in " in stream.getvalue()
