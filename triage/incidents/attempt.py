"""Lists the signs of failure in one attempt of one job.

They are its failed tests, each error of its session, the lines of its log that those do not account for,
a report that is not whole, and its conclusion if none of the others explains it.
"""

import re
from collections.abc import Iterator, Sequence

from qtest.triage.incidents.incident import Incident
from qtest.triage.incidents.unreported import Reported
from qtest.triage.model.findings import Cause, Finding
from qtest.triage.model.results import Error, Outcome, Results, Try, still_fails
from qtest.triage.model.run import FAILED, WAITING, Job

_RUNS_TESTS = re.compile(r"(?i)test|spec|suite|tox|nox|with coverage")
_OTHER_WORK = re.compile(
    r"(?i)\b(?:lint\w*|mypy|ruff|flake8|format\w*|type.?check\w*|coverage|docs|deploy|install|package)\b"
)


def _error_of(finding: Finding) -> Error:
    if finding.generic:
        return Error("", finding.text)  # Without a message, it matches nothing on trunk.
    # "Killed" reads the same whatever was killed, so there the lines before it have to agree too.
    before = finding.context[: finding.line - finding.context_start][-2:]
    return Error(finding.text, "\n".join(before) if finding.cause in (Cause.CRASH, Cause.TIMEOUT) else "")


class Attempt:
    """``results`` are the job's reports with the tests that only its log names."""

    def __init__(self, job: Job) -> None:
        self.job, self.results, self.stopped = job, job.results, ""
        findings: list[Finding] = []
        if job.explanation:
            beyond = Reported([job.results]).beyond(job.explanation)
            self.stopped, findings = beyond.stopped, [beyond.best, *beyond.others] if beyond.best else []
            if beyond.tests is not None and (beyond.tests.tries or beyond.tests.gaps):
                self.results = Results()
                self.results.absorb(job.results, as_retries=False)
                self.results.absorb(beyond.tests, as_retries=False)
        self.incidents = [self._incident([error]) for error in job.results.errors]
        """The signs that are no test's."""
        self.incidents += self._from_log_and_conclusion(findings)

    @property
    def is_lost(self) -> bool:
        """It gave no full signal, through no fault of the change. Tests that it owed count under it."""
        return self.job.conclusion in WAITING or any(each.is_infra for each in self.incidents)

    @property
    def hides_tests(self) -> bool:
        """Whether it may have run, or been meant to run, tests that are not in ``results``."""
        return self.is_lost or self.job.unread

    def _incident(
        self, errors: Sequence[Error], findings: Sequence[Finding] = (), *, unexplained: bool = False
    ) -> Incident:
        tried = Try(Outcome.FAILED, errors=tuple(errors))
        return Incident(self.job, None, ((tried,),), findings=tuple(findings), unexplained=unexplained)

    def _from_log_and_conclusion(self, findings: list[Finding]) -> Iterator[Incident]:
        real = [finding for finding in findings if finding.cause is not Cause.INFRA]
        if any(not finding.generic for finding in real):
            findings = real
        unexplained = [] if self.job.conclusion in WAITING else list(self.results.gaps)
        if findings and self._explains_lost_tests(findings[0]):
            unexplained = []
        elif self.job.conclusion == "timed_out" and not any(f.cause is Cause.TIMEOUT for f in findings):
            unexplained.append("The job timed out.")
        elif self.job.conclusion in FAILED and not findings and not unexplained:
            unexplained += self._unexplained_conclusion()
        if findings or unexplained:
            errors = [*map(_error_of, findings), *map(Error, unexplained)]
            yield self._incident(errors, findings, unexplained=bool(unexplained) or findings[0].generic)

    def _explains_lost_tests(self, finding: Finding) -> bool:
        stops_before_tests = finding.cause in (Cause.BUILD, Cause.LINT) and not finding.generic
        never_reached = stops_before_tests and not self.job.results and self.job.conclusion != "timed_out"
        return finding.cause is Cause.INFRA or never_reached

    def _unexplained_conclusion(self) -> Iterator[str]:
        job = self.job
        if job.conclusion == "startup_failure":
            yield "The job could not start."
        elif _OTHER_WORK.search(job.step) and not _RUNS_TESTS.search(job.step):
            yield f"The step {job.step!r} failed, and no test explains that."
        elif not self._tests_fail_the_job():
            lacks = "no line of its log explains why" if job.explanation else "has no readable log"
            yield f"The job failed, and {lacks}."

    def _tests_fail_the_job(self) -> bool:
        results = self.results
        if results.errors or results.polluters or results.held_back or results.doubts or results.unreplayed:
            return True
        return any(map(still_fails, results.tries.values())) or bool(results.unreported())
