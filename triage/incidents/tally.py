"""Adds up the jobs of one config: all their tries, and all their signs of failure."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from operator import attrgetter

from qtest.triage.incidents.attempt import Attempt
from qtest.triage.incidents.incident import Incident
from qtest.triage.incidents.reruns import SILENT, incidents_of
from qtest.triage.model.results import Outcome, Results, not_selected
from qtest.triage.model.run import Job, Run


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
            next((each for each in reversed(attempts) if each.job.conclusion not in SILENT), attempts[-1])
            for attempts in self._by_name.values()
        ]
        """Each job's last attempt. One that was skipped does not undo those before it."""
        self.has_roster = any(len(job.results) for job in jobs)
        """Whether reports list the tests that ran. A log names only those that failed."""

    @cached_property
    def results(self) -> Results:
        """Every try of every test."""
        jobs = [
            _combined([attempt.results for attempt in attempts], as_retries=True)
            for attempts in self._by_name.values()
        ]
        return _combined(jobs, as_retries=False)

    @cached_property
    def incidents(self) -> list[Incident]:
        """The tests' first, then the jobs' own. A test that failed in two jobs has one in each."""
        found = (incident for attempts in self._by_name.values() for incident in incidents_of(attempts))
        return sorted(found, key=lambda incident: incident.test is None)

    @cached_property
    def failed_tests(self) -> set[str]:
        return {each.test for each in self.incidents if each.test is not None and not each.passed_on}

    @cached_property
    def flaky_tests(self) -> set[str]:
        return {each.test for each in self.incidents if each.test is not None} - self.failed_tests

    def left_out(self, tests: Iterable[str]) -> set[str]:
        """Those of the tests that no job reported because the user did not select them.

        The first full attempt tells: a rerun may select only what had failed.
        """
        reporting = [each.job for each in self.attempts if each.job.has_report and not each.is_lost]
        jobs = [job.results for job in reporting if job.attempt == reporting[0].attempt]
        if not any(job.scope or job.deselected for job in jobs):
            return set()
        return {test for test in tests if test not in self.results and not_selected(test, jobs)}


def tally(run: Run) -> list[Tally]:
    by_config: dict[str, list[Job]] = defaultdict(list)
    for job in run.jobs:
        by_config[job.config].append(job)
    return [Tally(config, jobs) for config, jobs in by_config.items()]


def executed(results: Results) -> set[str]:
    """The tests that ran, whatever came of it."""
    tried = results.tries.items()
    return {
        *results.passed,
        *(t for t, tries in tried if any(e.outcome is not Outcome.SKIPPED for e in tries)),
    }


def expected_failures(results: Results) -> set[str]:
    tried = results.tries.items()
    return {test for test, tries in tried if all(each.outcome is Outcome.XFAILED for each in tries)}
