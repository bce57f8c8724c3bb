"""How long retries, replays and extra tries may take. By default that follows from the first pass."""

import sys
from dataclasses import dataclass
from time import monotonic

from qtest.runner.session.job import RunningJob
from qtest.runner.session.processes import Interrupt

DEFAULT_TIMEOUT = 900.0
DEFAULT_RETRIES = 2


class Budget:
    """Starts to run out when it is made."""

    def __init__(self, seconds: float, interrupt: Interrupt) -> None:
        self.deadline = monotonic() + seconds
        self._interrupt = interrupt

    def affords(self, seconds: float = 0.0) -> bool:
        return not self._interrupt.signal and monotonic() + seconds < self.deadline


@dataclass(frozen=True, kw_only=True)
class Limits:
    """A budget of ``None`` follows from the first pass."""

    timeout: float = DEFAULT_TIMEOUT
    retries: int | None = None
    """With ``None``, a test that is known to flake often gets more than the default."""
    repeat: int | None = None
    retry_budget: float | None = None
    replay_budget: float | None = None
    extra_budget: float | None = None

    @property
    def rounds(self) -> int:
        return DEFAULT_RETRIES if self.retries is None else self.retries

    def for_retries(self, job: RunningJob) -> Budget:
        """Half the first pass, or enough for a dozen fresh processes; and the slowest failure fits once."""
        slowest = max((job.results.tries[test][-1].duration for test in job.failing), default=0.0)
        return _budget(job, self.retry_budget, max(60.0, 12 * job.startup, job.seconds / 2) + slowest)

    def futile_tries(self, job: RunningJob) -> int:
        """How many retries may fail again before a mass failure is taken as real."""
        if self.retry_budget is not None:
            return sys.maxsize
        return max(10 * self.rounds, len(job.results) // 10)

    def for_replays(self, job: RunningJob) -> Budget:
        """A replay costs up to one first pass, and its bisection another, in some fifteen processes."""
        return _budget(job, self.replay_budget, max(120.0, 30 * job.startup, 2 * job.seconds))

    def for_extra_tries(self, job: RunningJob) -> Budget:
        return _budget(job, self.extra_budget, max(60.0, 30 * job.startup, job.seconds / 2))


def _budget(job: RunningJob, given: float | None, default: float) -> Budget:
    return Budget(default if given is None else given, job.sessions.interrupt)
