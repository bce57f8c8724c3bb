"""Finds what a log shows beyond the test reports, so that a known failure cannot hide a new one."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import chain

from msgspec.structs import replace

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


class _Failures:
    """The failures that some results hold."""

    def __init__(self, reports: Sequence[Results]) -> None:
        failed: list[tuple[str, Try]] = [
            (test, attempt)
            for results in reports
            for test, tries in results.tries.items()
            for attempt in tries
            if attempt.outcome.failing
        ]
        errors = [error for _, attempt in failed for error in attempt.errors]
        self.count = sum(len(attempt.errors) or 1 for _, attempt in failed)
        self.count += sum(len(results.errors) for results in reports)
        errors += [error for results in reports for error in results.errors]
        self.any_stand = any(each.errors or any(map(still_fails, each.tries.values())) for each in reports)
        self.names = {bare_name(test) for test, _ in failed}
        self._owners: dict[str, set[str]] = {}
        for owner, name in (_spelled_out(test) for test, _ in failed):
            self._owners.setdefault(name, set()).add(owner)
        self.beyond_python = any(".py" not in test for test, _ in failed)
        self.outcomes = {attempt.outcome for _, attempt in failed}
        texts = [f"{error.message}\n{error.detail}" for error in errors]
        self._text = "\n".join([*texts, *(attempt.output for _, attempt in failed)])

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
            or (finding.cause is Cause.TEST and self._may_be_meant_by(finding))
            or ending in self._text
        )

    def _may_be_meant_by(self, finding: Finding) -> bool:
        """Other frameworks spell a test differently in their log and their report, so any may be meant."""
        text = "\n".join((finding.text, *finding.context))
        return self.beyond_python or any(name in text for name in self.names)


class Reported:
    """What some reports hold, indexed once for any number of logs."""

    def __init__(self, reports: Sequence[Results]) -> None:
        self._reports = reports
        self._any_test = any(reports)
        self._has_journal = any(each.expected for each in reports)
        self._failures = _Failures(reports)

    @cached_property
    def _tests(self) -> set[str]:
        return {test for each in self._reports for test in chain(each.passed, each.tries)}

    def _further_tests(self, logged: Results) -> Results:
        tries = {
            test: tries
            for test, tries in logged.tries.items()
            if not self._failures.has(test) and (still_fails(tries) or test not in self._tests)
        }
        gaps = [] if self._any_test else logged.gaps
        return Results(tries=tries, gaps=gaps, rerun_command=logged.rerun_command)

    def beyond(self, explanation: Explanation) -> Explanation:
        """The explanation without the tests that are reported, or the lines that failed tests account for."""
        tests = Results() if explanation.tests is None else self._further_tests(explanation.tests)
        known = (self._failures, _Failures([tests]))
        named = max(sum(each.count for each in known), _Failures([explanation.tests or Results()]).count)
        # A journal is a full account, and the log beside it holds replays too.
        if explanation.failure_count > named > 0 and not self._has_journal:
            unnamed = f"the log counts {explanation.failure_count:,} failures, and only {named:,} are named"
            tests.gaps = [*tests.gaps, unnamed]
        best, findings = explanation.best, list(explanation.others)
        if any(failures.any_stand for failures in known):
            # Where tests failed, the best line is theirs unless it is plainly of another kind.
            if best and not best.generic and best.cause not in (Cause.TEST, Cause.OTHER):
                findings.insert(0, best)
            findings = [each for each in findings if not any(failures.echoed_by(each) for failures in known)]
        elif best:
            findings.insert(0, best)
        return replace(explanation, best=next(iter(findings), None), others=tuple(findings[1:]), tests=tests)
