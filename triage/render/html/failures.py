"""The failures of a report as the JSON that the HTML page's script reads."""

from typing import Any

import msgspec

from qtest.triage.model.findings import Finding
from qtest.triage.model.report import Failure, Report
from qtest.triage.model.results import Try
from qtest.triage.render.phrases import TITLES, log_lines, standing, web_address
from qtest.triage.text import clean

_TRIES = 10
_ERRORS = 10
_LINE_LIMIT = 2000
# Tracebacks and output share this many characters, within bounds for each.
_TEXT_BUDGET = 10_000_000
_SHORTEST_TEXT = 1000
_LONGEST_TEXT = 20_000


class _Texts:
    """Numbers each distinct text, so that one shared by many failures is masked and stored once."""

    def __init__(self, long_limit: int) -> None:
        self.all: list[str] = []
        self._numbers: dict[tuple[str, int], int] = {}
        self._long_limit = long_limit

    def short(self, text: str) -> int:
        return self._number(text, _LINE_LIMIT)

    def long(self, text: str) -> int:
        return self._number(text, self._long_limit)

    def _number(self, text: str, limit: int) -> int:
        number = self._numbers.setdefault((text, limit), len(self.all))
        if number == len(self.all):
            self.all.append(clean(text, limit))
        return number


def failures_json(report: Report) -> str:
    """JSON that is safe inside a ``script`` element. Untrusted text is an index into ``texts``."""
    share = _TEXT_BUDGET // max(len(report.failures), 1)
    texts = _Texts(long_limit=min(max(share, _SHORTEST_TEXT), _LONGEST_TEXT))
    groups = [
        {
            "shared": [texts.short(trait) for trait in group.shared],
            "failures": [_failure(failure, texts) for failure in group.failures],
        }
        for group in report.groups
    ]
    data = {"titles": TITLES, "groups": groups, "texts": texts.all}
    return msgspec.json.encode(data).decode().replace("<", "\\u003c")


def _failure(failure: Failure, texts: _Texts) -> dict[str, Any]:
    job = failure.job
    labels = job.results.labels.get(failure.test or "", {})
    fields = {
        "test": failure.test or "",
        "job": job.name,
        "step": job.step,
        "url": web_address(job.url),
        "op": labels.get("op", ""),
        "backend": labels.get("backend", ""),
        "headline": failure.headline,
        "reason": failure.reason,
        "warning": failure.warning,
        "reproduce": failure.reproduce,
    }
    return {
        **{name: texts.short(text) for name, text in fields.items()},
        "verdict": failure.verdict,
        "status": failure.status,
        "standing": standing(failure),
        "tryCount": len(failure.tries),
        "tries": [_try(attempt, texts) for attempt in failure.tries[-_TRIES:]],
        "log": _log(failure.finding, texts) if failure.finding else None,
        "past": [(texts.short(past.commit), past.outcome) for past in failure.past],
    }


def _try(attempt: Try, texts: _Texts) -> dict[str, Any]:
    return {
        "outcome": attempt.outcome,
        "seconds": round(attempt.duration, 3),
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
