"""Operators by backend. A test that has a verdict takes its state from it, so the page cannot disagree."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from qtest.triage.assess.counting import Ending, endings
from qtest.triage.incidents.tally import Tally
from qtest.triage.model.ids import bare_name, file_of
from qtest.triage.model.report import Failure, Status, Verdict
from qtest.triage.model.results import Outcome
from qtest.triage.render.engines import ANY, LIMIT, UNRATED, MetDefect, defect_ids

FAILURES = {
    "crashed": "✕",
    "timed out": "✕",
    "failed": "✕",
    "order-dependent": "⇄",
    "missing": "?",
    "failed with an excuse": "✕",
    "flaky": "~",
}
DEFECTS = {"silent wrong result": "≠", "crash": "!!", UNRATED: "!", "refusal": "⊘", LIMIT: "≈"}
STATES = FAILURES | DEFECTS | {"expected failure": "x", "passed": "✓", "unsupported": "·", "skipped": "○"}
"""Each with its sign, from worst to best. A cell shows the first state that any of its tests has."""

_UNSUPPORTED = "unsupported:"
_BY_VERDICT = {Verdict.ORDER_DEPENDENT: "order-dependent", Verdict.MISSING: "missing", Verdict.FLAKY: "flaky"}
_BY_OUTCOME = {Outcome.CRASHED: "crashed", Outcome.TIMED_OUT: "timed out"}

Place = tuple[str, str]
"""An operator and a backend."""


@dataclass(frozen=True)
class Cell:
    tests: Counter[str] = field(default_factory=Counter)
    """How many tests are in each state."""
    defects: set[MetDefect] = field(default_factory=set)

    @property
    def state(self) -> str:
        return next(state for state in STATES if self.tests[state])

    @property
    def failures(self) -> int:
        return sum(self.tests[state] for state in FAILURES)

    @property
    def summary(self) -> str:
        return ", ".join(f"{self.tests[state]:,} {state}" for state in STATES if self.tests[state])


@dataclass(frozen=True)
class Grid:
    backends: list[str]
    rows: list[tuple[str, dict[str, Cell]]]
    """Each operator with its cells by backend. Those with failures come first."""
    places: dict[tuple[str, str], Place]
    """The cell of each failure that has one, by config and test."""

    @property
    def legend(self) -> dict[str, str]:
        shown = {cell.state for _, cells in self.rows for cell in cells.values()}
        return {state: sign for state, sign in STATES.items() if state in shown}


def operator_grid(
    configs: Sequence[Tally], failures: Sequence[Failure], defects: Mapping[str, MetDefect]
) -> Grid:
    labelled = {
        (config.config, test): (labels["op"], labels.get("backend", ANY))
        for config in configs
        for test, labels in config.results.labels.items()
        if "op" in labels
    }
    rows: dict[str, dict[str, Cell]] = defaultdict(lambda: defaultdict(Cell))
    names, places = _Names(labelled), {}
    for failure in failures:
        key = (failure.job.config, failure.test or "")
        if failure.test and (place := labelled.get(key) or names.place_of(failure.test)):
            op, backend = places[key] = place
            rows[op][backend].tests[_failure_state(failure)] += 1
    failing = set(rows)
    for config in configs:
        results, ended = config.results, endings(config)
        for test, labels in results.labels.items():
            if "op" in labels and test in results:
                cell = rows[labels["op"]][labels.get("backend", ANY)]
                met = [defects[name] for name in defect_ids(labels)]
                cell.defects.update(met)
                if (config.config, test) not in places:
                    reason = results.tries[test][-1].reason if test in ended else ""
                    cell.tests[_state(ended.get(test), reason, [each.severity for each in met])] += 1
    order = sorted(rows, key=lambda op: (op not in failing, op.startswith("_"), op))
    backends = sorted(
        {backend for cells in rows.values() for backend in cells}, key=lambda name: (name == ANY, name)
    )
    return Grid(backends, [(op, dict(rows[op])) for op in order], places)


def _failure_state(failure: Failure) -> str:
    if failure.verdict in _BY_VERDICT:
        return _BY_VERDICT[failure.verdict]
    if failure.status is not Status.FAIL:
        return "failed with an excuse"
    failed = [attempt.outcome for attempt in failure.tries if attempt.outcome.failing]
    return _BY_OUTCOME.get(failed[-1], "failed") if failed else "failed"


def _state(ending: Ending | None, reason: str, severities: Sequence[str]) -> str:
    if severities:
        return next(state for state in DEFECTS if state in severities)
    if ending is Ending.SKIPPED:
        return "unsupported" if reason.startswith(_UNSUPPORTED) else "skipped"
    return "expected failure" if ending is Ending.XFAILED else ending or "passed"


class _Names:
    """Places a test that ended before it could label itself: its name ends with its operator and backend."""

    def __init__(self, labelled: Mapping[tuple[str, str], Place]) -> None:
        places = set(labelled.values())
        self._operators = {_words(op): op for op, _ in sorted(places)}
        self._backends = {_words(backend): backend for _, backend in places}
        self._files = {file_of(test) for _, test in labelled}

    def place_of(self, test: str) -> Place | None:
        words = _words(bare_name(test))
        backend = _ending(words, self._backends)
        if backend:
            words = words[: -len(_words(backend))]
        op = _ending(words, self._operators) if backend or file_of(test) in self._files else None
        return (op, backend or ANY) if op else None


def _words(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", name))


def _ending(words: tuple[str, ...], names: Mapping[tuple[str, ...], str]) -> str | None:
    """The longest of the names that the words end with."""
    return next((names[words[start:]] for start in range(len(words)) if words[start:] in names), None)
