"""Finds what a log shows beyond the test reports, so that a known failure cannot hide a new one."""

import re
from collections.abc import Sequence

from qtest.triage.model.findings import Cause, Explanation, Finding
from qtest.triage.model.ids import bare_name, is_module, split
from qtest.triage.model.results import Outcome, Results, Try, still_fails

_ECHO_LENGTH = 60
_SUBTEST = re.compile(r"(?<=\w) [(\[][^\[]*$")
_ENDINGS = {Cause.CRASH: Outcome.CRASHED, Cause.TIMEOUT: Outcome.TIMED_OUT}


def _spelled_out(test: str) -> tuple[str, str]:
    """The innermost class or module, and the name with its parameters but without a subtest's label."""
    owner, name = split(test)
    if is_module(test):
        owner, name = "", test.rpartition("/")[2]
    return re.split(r"[./\\:]", owner.removesuffix(".py"))[-1], _SUBTEST.sub("", name)


class _Known:
    """The failures that are already accounted for."""

    def __init__(self, reports: Sequence[Results]) -> None:
        failed: list[tuple[str, Try]] = [
            (test, attempt)
            for results in reports
            for test, tries in results.tries.items()
            for attempt in tries
            if attempt.outcome.failing
        ]
        errors = [error for _, attempt in failed for error in attempt.errors]
        errors += [error for results in reports for error in results.errors]
        self.names = {bare_name(test) for test, _ in failed}
        self._owners: dict[str, set[str]] = {}
        for owner, name in (_spelled_out(test) for test, _ in failed):
            self._owners.setdefault(name, set()).add(owner)
        self.beyond_python = any(".py" not in test for test, _ in failed)
        self.outcomes = {attempt.outcome for _, attempt in failed}
        self.texts = [f"{error.message}\n{error.detail}" for error in errors]
        self.texts += [attempt.output for _, attempt in failed]

    def has(self, test: str) -> bool:
        """Whether a test that a log names is one of these, however the log spells its file."""
        if self.beyond_python:
            return bare_name(test) in self.names
        owner, name = _spelled_out(test)
        return name in self._owners and (not owner or owner in self._owners[name])

    def echoed_by(self, finding: Finding) -> bool:
        """Whether the line only repeats one of these failures."""
        ending = finding.text.strip()[-_ECHO_LENGTH:].removeprefix("E ").strip()
        return (
            _ENDINGS.get(finding.cause) in self.outcomes
            or any(ending in text for text in self.texts)
            or (finding.cause is Cause.TEST and self._may_be_meant_by(finding))
        )

    def _may_be_meant_by(self, finding: Finding) -> bool:
        """Other frameworks spell a test differently in their log and their report, so any may be meant."""
        text = "\n".join((finding.text, *finding.context))
        return self.beyond_python or any(name in text for name in self.names)


def _further_tests(logged: Results, reports: Sequence[Results]) -> Results:
    known = _Known(reports)
    tries = {
        test: tries
        for test, tries in logged.tries.items()
        if not known.has(test) and (still_fails(tries) or not any(test in results for results in reports))
    }
    return Results(tries=tries, gaps=[] if any(reports) else logged.gaps, rerun_command=logged.rerun_command)


def unreported(explanation: Explanation, reports: Sequence[Results]) -> Explanation:
    """The explanation without the tests that ``reports`` hold, or the lines that failed tests account for."""
    tests = Results() if explanation.tests is None else _further_tests(explanation.tests, reports)
    everything = [*reports, tests]
    best = explanation.best
    findings = list(explanation.others)
    if any(results.errors or any(map(still_fails, results.tries.values())) for results in everything):
        known = _Known(everything)
        # Where tests failed, the best line is theirs unless it is plainly of another kind.
        if best and not best.generic and best.cause not in (Cause.TEST, Cause.OTHER):
            findings.insert(0, best)
        findings = [finding for finding in findings if not known.echoed_by(finding)]
    elif best:
        findings.insert(0, best)
    return Explanation(findings[0] if findings else None, tuple(findings[1:]), tests, explanation.stopped)
