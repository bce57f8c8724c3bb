"""The failures and skips of a report, as the JSON that the HTML page's script reads."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec

from qtest.triage.model.findings import Finding
from qtest.triage.model.report import Failure, Report, Skips
from qtest.triage.model.results import Try
from qtest.triage.render.html.grid import Grid
from qtest.triage.render.phrases import (
    TITLES,
    commit_range,
    duration,
    log_lines,
    other_side,
    standing,
    web_address,
)
from qtest.triage.text import clean
from qtest.triage.wording import short

_TRIES = 10
_ERRORS = 10
_SUSPECTS = 20
_SKIPPED_NAMES = 50_000
_LINE_LIMIT = 2000
# Tracebacks and output share this many characters, within bounds for each.
_TEXT_BUDGET = 10_000_000
_SHORTEST_TEXT = 1000
_LONGEST_TEXT = 20_000


class _Texts:
    """Numbers each distinct text, so that one shared by many failures is masked and stored once."""

    def __init__(self, long_limit: int) -> None:
        self.all: list[str] = []
        self._numbers: dict[tuple[str, int | None], int] = {}
        self._long_limit = long_limit

    def short(self, text: str) -> int:
        return self._number(text, _LINE_LIMIT)

    def long(self, text: str) -> int:
        return self._number(text, self._long_limit)

    def whole(self, text: str) -> int:
        """For a command, which would run something else if it were cut short."""
        return self._number(text, None)

    def _number(self, text: str, limit: int | None) -> int:
        number = self._numbers.setdefault((text, limit), len(self.all))
        if number == len(self.all):
            self.all.append(clean(text, limit))
        return number


def page_data(report: Report, grid: Grid) -> str:
    """JSON that is safe inside a ``script`` element. The text of a failure is an index into ``texts``."""
    share = _TEXT_BUDGET // max(len(report.failures), 1)
    texts = _Texts(long_limit=min(max(share, _SHORTEST_TEXT), _LONGEST_TEXT))
    groups = [
        {
            "shared": [texts.short(trait) for trait in group.shared],
            "reproduce": texts.whole(group.reproduce),
            "failures": [_failure(report, failure, grid, texts) for failure in group.failures],
        }
        for group in report.groups
    ]
    data = {"titles": TITLES, "groups": groups, "skips": _skips(report.skips), "texts": texts.all}
    return msgspec.json.encode(data).decode().replace("<", "\\u003c")


def _failure(report: Report, failure: Failure, grid: Grid, texts: _Texts) -> dict[str, Any]:
    job = failure.job
    op, backend = grid.places.get((job.config, failure.test or ""), ("", ""))
    fields = {
        "test": failure.test or "",
        "job": job.name,
        "step": job.step,
        "url": web_address(job.url),
        "op": op,
        "backend": backend,
        "headline": failure.headline,
        "reason": failure.reason,
        "warning": failure.warning,
        "owners": ", ".join(failure.owners),
        "began": commit_range(*failure.began) if failure.began else "",
    }
    return {
        **{name: texts.short(text) for name, text in fields.items()},
        "reproduce": texts.whole(failure.reproduce),
        "numbers": [
            texts.short(f"{each.here} here, {each.there} {other_side(report, failure)}")
            for each in failure.numbers
        ],
        "suspectCount": len(failure.suspects),
        "suspects": [
            [texts.short(text) for text in (short(commit.sha), commit.subject, commit.author)]
            for commit in failure.suspects[:_SUSPECTS]
        ],
        "verdict": failure.verdict,
        "status": failure.status,
        "standing": standing(failure),
        "tryCount": len(failure.tries),
        "tries": [_try(attempt, texts) for attempt in failure.tries[-_TRIES:]],
        "log": _log(failure.finding, texts) if failure.finding else None,
        "past": [(texts.short(short(past.commit)), past.outcome) for past in failure.past],
    }


def _try(attempt: Try, texts: _Texts) -> dict[str, Any]:
    return {
        "outcome": attempt.outcome,
        "time": duration(attempt.duration) if attempt.duration else "",
        "errorCount": len(attempt.errors),
        "errors": [
            (texts.short(error.where), texts.long(error.message), texts.long(error.detail))
            for error in attempt.errors[:_ERRORS]
        ],
        "output": texts.long(attempt.output),
    }


def _log(finding: Finding, texts: _Texts) -> dict[str, Any]:
    lines = [(number, texts.short(line)) for number, line in log_lines(finding).items()]
    return {"line": finding.line, "lines": lines}


def _skips(skips: Sequence[Skips]) -> list[dict[str, Any]]:
    """One row for each reason, the commonest first. The rarer reasons are the first to get their names."""
    by_reason: dict[tuple[bool, str], list[Skips]] = {}
    for each in skips:
        by_reason.setdefault((each.expected, each.reason), []).append(each)
    rows = []
    room = _SKIPPED_NAMES
    for (expected, reason), parts in sorted(
        by_reason.items(), key=lambda row: sum(each.count for each in row[1])
    ):
        backends = Counter({each.backend: each.count for each in parts})
        names = sorted(test for each in parts for test in each.tests)[:room]
        room -= len(names)
        where = ", ".join(f"{backend} {number:,}" for backend, number in sorted(backends.items()) if backend)
        rows.append(
            {
                "expected": expected,
                "reason": clean(reason, _LINE_LIMIT),
                "backends": clean(where, _LINE_LIMIT),
                "count": backends.total(),
                "tests": [clean(name, _LINE_LIMIT) for name in names],
            }
        )
    return rows[::-1]
