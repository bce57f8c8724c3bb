"""What went wrong in one attempt of one job, before anything is judged."""

from msgspec import Struct

from qtest.triage.incidents.signature import Signature, signature
from qtest.triage.incidents.unreported import unreported
from qtest.triage.model.findings import Cause, Explanation, Finding
from qtest.triage.model.results import Error, Outcome, Results, Try, still_fails
from qtest.triage.model.run import FAILED, WAITING, Job


class Incident(Struct, frozen=True):
    """A test that failed at least once or, where ``test`` is ``None``, a job's own failure."""

    job: Job
    test: str | None
    tries: tuple[Try, ...]
    passed_on: str = ""
    """Where it passed afterwards, if it did: ``a retry``, ``a rerun of the job``."""
    polluters: tuple[str, ...] = ()
    unreplayed: bool = False
    findings: tuple[Finding, ...] = ()
    unexplained: bool = False
    """The job failed, or its report is not whole, and nothing says why."""

    @property
    def failed_tries(self) -> list[Try]:
        return [attempt for attempt in self.tries if attempt.outcome.failing]

    @property
    def is_infra(self) -> bool:
        return bool(self.findings) and self.findings[0].cause is Cause.INFRA and not self.unexplained

    def signatures(self) -> list[list[Signature]]:
        """Those of each failed try. An earlier try that was recorded without its error counts as the last."""
        tries = [[signature(error) for error in each.errors or (Error(""),)] for each in self.failed_tries]
        return [each if any(one.text for one in each) else tries[-1] for each in tries]


def _error_of(finding: Finding) -> Error:
    if finding.generic:
        return Error("", finding.text)  # Without a message, it matches nothing on trunk.
    # "Killed" reads the same whatever was killed, so there the lines before it have to agree too.
    before = finding.context[: finding.line - finding.context_start][-2:]
    return Error(finding.text, "\n".join(before) if finding.cause in (Cause.CRASH, Cause.TIMEOUT) else "")


class Attempt:
    """One attempt of one job, with what its log adds to its reports."""

    def __init__(self, job: Job) -> None:
        self.job = job
        beyond = unreported(job.explanation or Explanation(), [job.results])
        self.logged = Results() if beyond.tests is None else beyond.tests
        self.stopped = beyond.stopped
        self.incident = self._own_failure([beyond.best, *beyond.others] if beyond.best else [])

    @property
    def is_lost(self) -> bool:
        """It gave no full signal, through no fault of the change. Tests that it owed count under it."""
        return self.job.conclusion in WAITING or bool(self.incident and self.incident.is_infra)

    def _own_failure(self, findings: list[Finding]) -> Incident | None:
        results = self.job.results
        real = [finding for finding in findings if finding.cause is not Cause.INFRA]
        findings = real if any(not finding.generic for finding in real) else findings
        errors = [*results.errors, *map(_error_of, findings)]
        vague = [] if self.job.conclusion in WAITING else [*results.gaps, *self.logged.gaps]
        if results.errors:
            findings = real
        elif findings and (findings[0].cause is Cause.INFRA or self._never_reached_tests(findings[0])):
            vague = []  # The line also explains why the reports are not whole.
        elif not errors and not vague:
            vague = self._unaccounted()
        if not errors and not vague:
            return None
        attempt = Try(Outcome.FAILED, errors=(*errors, *map(Error, vague)))
        unexplained = bool(vague) or (not results.errors and findings[0].generic)
        return Incident(self.job, None, (attempt,), findings=tuple(findings), unexplained=unexplained)

    def _never_reached_tests(self, finding: Finding) -> bool:
        return finding.cause in (Cause.BUILD, Cause.LINT) and not finding.generic and not self.job.results

    def _unaccounted(self) -> list[str]:
        """The job's conclusion, if no test accounts for it."""
        job, results = self.job, self.job.results
        if job.conclusion == "timed_out":
            return ["The job timed out."]
        tries = (*results.tries.values(), *self.logged.tries.values())
        owes = any(test not in results for test in results.expected)
        if job.conclusion not in FAILED or results.polluters or owes or any(map(still_fails, tries)):
            return []
        lacks = "no line of its log explains why" if job.explanation else "has no readable log"
        return [f"The job failed, and {lacks}."]
