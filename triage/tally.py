"""Adds up the jobs, attempts and tries of one config: what failed, and what passed after all."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from triage.ids import is_module
from triage.records import (
    FAILED,
    WAITING,
    Cause,
    Error,
    Explanation,
    Finding,
    Job,
    Outcome,
    Results,
    Run,
    Try,
    still_fails,
)
from triage.signature import Signature, signature
from triage.unreported import unreported

_SILENT = ("skipped", "neutral")


class Incident(Struct, frozen=True):
    """A test that failed at least once or, where ``test`` is ``None``, a job's own failure."""

    job: Job
    test: str | None
    tries: tuple[Try, ...]
    passed_on: str = ""
    """Where it passed afterwards, if it did: ``a retry``, ``attempt 2 of the job``."""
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
        # A generic line gets no message, so that it matches nothing on trunk.
        errors = [*results.errors, *map(_error_of, findings)]
        vague = [] if self.job.conclusion in WAITING else [*results.gaps, *self.logged.gaps]
        if results.errors:
            findings = real
        elif findings and findings[0].cause is Cause.INFRA:
            vague = []
        elif not errors and not vague:
            vague = self._unaccounted()
        if not errors and not vague:
            return None
        attempt = Try(Outcome.FAILED, errors=(*errors, *map(Error, vague)))
        unexplained = bool(vague) or (not results.errors and findings[0].generic)
        return Incident(self.job, None, (attempt,), findings=tuple(findings), unexplained=unexplained)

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


def _combined(parts: Sequence[Results], *, as_retries: bool) -> Results:
    if len(parts) == 1:
        return parts[0]
    whole = Results()
    for part in parts:
        whole.absorb(part, as_retries=as_retries)
    return whole


class Tally:
    """One config of one run. Tests move between shards, so they are compared here and never per job."""

    def __init__(self, config: str, jobs: Sequence[Job]) -> None:
        self.config = config
        self.attempts = [Attempt(job) for job in sorted(jobs, key=attrgetter("attempt"))]
        self._by_name: dict[str, list[Attempt]] = defaultdict(list)
        for attempt in self.attempts:
            self._by_name[attempt.job.name].append(attempt)
        self.latest = [
            next((each for each in reversed(attempts) if each.job.conclusion not in _SILENT), attempts[-1])
            for attempts in self._by_name.values()
        ]
        """Each job's last attempt. One that was skipped does not undo those before it."""
        self.has_roster = any(len(job.results) for job in jobs)
        """Whether reports list the tests that ran. A log names only those that failed."""

    @cached_property
    def results(self) -> Results:
        """Every try of every test. A higher attempt is a retry; another job of the same attempt is not."""
        rounds = []
        for _, attempts in groupby(self.attempts, key=lambda attempt: attempt.job.attempt):
            parts = []
            for attempt in attempts:
                parts.append(attempt.job.results)
                if attempt.logged:
                    parts.append(attempt.logged)
            rounds.append(_combined(parts, as_retries=False))
        return _combined(rounds, as_retries=True)

    @cached_property
    def incidents(self) -> list[Incident]:
        own = [incident for attempts in self._by_name.values() for incident in _job_incidents(attempts)]
        return [*self._test_incidents(), *own]

    def _test_incidents(self) -> Iterator[Incident]:
        last_failed: dict[str, Attempt] = {}
        for attempt in self.attempts:
            for test, tries in (attempt.job.results.tries | attempt.logged.tries).items():
                failed = any(each.outcome.failing for each in tries)
                if still_fails(tries) or (failed and test not in last_failed):
                    last_failed[test] = attempt
        for test, attempt in last_failed.items():
            tries = self.results.tries[test]
            polluters = self.results.polluters.get(test, ())
            passed_on = "" if polluters else self._passed_on(test, attempt)
            unreplayed = test in self.results.unreplayed and attempt in self.latest
            yield Incident(attempt.job, test, tuple(tries), passed_on, polluters, unreplayed)

    def _passed_on(self, test: str, failed: Attempt) -> str:
        if not still_fails(self.results.tries[test]):
            failed_there = still_fails(failed.job.results.tries_of(test) or failed.logged.tries_of(test))
            return "a rerun of the job" if failed_there else "a retry"
        # A green rerun vouches for a test only if no roster could have shown that the test was dropped.
        last = self._by_name[failed.job.name][-1].job
        if last is failed.job:
            return ""
        collected = is_module(test) and any(each.startswith(f"{test}::") for each in last.results.passed)
        return (
            "a rerun of the job"
            if collected or (last.conclusion == "success" and not last.has_report)
            else ""
        )


def _job_incidents(attempts: Sequence[Attempt]) -> Iterator[Incident]:
    """A job's own failures. One stands until a later attempt gives a full signal."""
    signalled = [each for each in attempts if not each.is_lost and each.job.conclusion not in _SILENT]
    decisive = signalled[-1] if signalled else None
    split = attempts.index(decisive) if decisive else -1
    earlier = [each.incident for each in attempts[: max(split, 0)] if each.incident]
    if decisive and decisive.incident:
        # The failed attempts before it are part of its streak.
        streak = [each for one in earlier if not (one.is_infra or one.unexplained) for each in one.tries]
        yield replace(decisive.incident, tries=(*streak, *decisive.incident.tries))
    elif decisive and earlier and decisive.job.conclusion == "success":
        yield replace(earlier[-1], passed_on="a rerun of the job")
    yield from [each.incident for each in attempts[split + 1 :] if each.incident][-1:]


def tally(run: Run) -> list[Tally]:
    by_config: dict[str, list[Job]] = defaultdict(list)
    for job in run.jobs:
        by_config[job.config].append(job)
    return [Tally(config, jobs) for config, jobs in by_config.items()]
