"""Adds up the jobs, attempts and tries of one config: what failed, and what passed after all."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from qtest.triage.incidents.incident import Attempt, Incident
from qtest.triage.model.ids import is_module
from qtest.triage.model.results import Results, still_fails
from qtest.triage.model.run import Job, Run

_SILENT = ("skipped", "neutral")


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
        vouches = last.conclusion == "success" and not last.has_report
        return "a rerun of the job" if collected or vouches else ""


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
