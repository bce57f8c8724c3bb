"""A sign of failure in one job, followed through the job's attempts. Each gets exactly one verdict."""

from itertools import chain, takewhile

from msgspec import Struct

from qtest.triage.incidents.signature import Signature, signature
from qtest.triage.model.findings import Cause, Finding
from qtest.triage.model.results import Error, Try
from qtest.triage.model.run import Job


class Incident(Struct, frozen=True):
    """A test that failed a try or, where ``test`` is ``None``, a failure of the job or its session."""

    job: Job
    test: str | None
    attempts: tuple[tuple[Try, ...], ...]
    """Its tries in each attempt of the job."""
    passed_on: str = ""
    """Where it passed afterwards, if it did: ``a retry``, ``a rerun of the job``."""
    doubt: str = ""
    """What differed between the failure and that pass."""
    unreplayed: bool = False
    """It passed alone, and nothing has ruled out that earlier tests made it fail."""
    relapsed: bool = False
    """An attempt left it unconfirmed, and its first try failed again in the job's last attempt."""
    polluters: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    unexplained: bool = False
    """The job failed, or its report is not whole, and nothing says why."""

    @property
    def tries(self) -> tuple[Try, ...]:
        return tuple(chain(*self.attempts))

    @property
    def failed_tries(self) -> list[Try]:
        return [each for each in self.tries if each.outcome.failing]

    @property
    def streak(self) -> int:
        """How many tries it failed at the start of its last attempt."""
        return len(list(takewhile(lambda each: each.outcome.failing, self.attempts[-1])))

    @property
    def is_infra(self) -> bool:
        return bool(self.findings) and self.findings[0].cause is Cause.INFRA and not self.unexplained

    def signatures(self, *, whole: bool = True) -> list[list[Signature]]:
        """Those of each failed try. One that was recorded without its error takes the last's shape."""
        tries = [
            [signature(error, each.output, whole=whole) for error in each.errors or (Error(""),)]
            for each in self.failed_tries
        ]
        return [each if any(one.text for one in each) else [one.shape for one in tries[-1]] for each in tries]
