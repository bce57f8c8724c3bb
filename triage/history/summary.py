"""The stored form of a trunk run: what did not pass, what ran, and how long it took."""

import math
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from qtest.triage.history.files import Digest, NewObjects
from qtest.triage.history.roster import add_roster
from qtest.triage.incidents.evidence import State
from qtest.triage.incidents.incident import Incident
from qtest.triage.incidents.signature import Signature
from qtest.triage.incidents.tally import Tally, expected_failures, tally
from qtest.triage.model.results import Outcome, still_fails
from qtest.triage.model.run import FAILED, Run

FORMAT = 2
JOB = ""
"""Stands for the test id in a job's own failure."""
_KEPT_TRIES = 8

# A duration takes one byte: steps of 8% from a tenth of a millisecond to nine hours.
_SHORTEST, _STEP = 1e-4, 1.08
SECONDS = [_SHORTEST * _STEP**code for code in range(256)]


class Trouble(Struct, frozen=True, array_like=True, gc=False):
    """A test that failed at least once. ``state`` is failed or flaky. ``Sighting`` explains the rest."""

    state: State
    signatures: tuple[Signature, ...]
    failed_tries: int
    errors: int
    tries: tuple[tuple[Signature, ...], ...] = ()
    doubted: bool = False
    passed_in: tuple[str, ...] = ()


class ConfigSummary(Struct, frozen=True):
    troubles: dict[str, Trouble]
    attempt: int
    complete: bool
    """Every job gave its full signal."""
    green: bool
    ran: Digest | None = None
    """The roster of tests that ran, or ``None`` if there were only logs."""
    skipped: Digest | None = None
    durations: Digest | None = None
    """One index into ``SECONDS`` for each test of ``ran``."""
    setup: Digest | None = None
    sources: Digest | None = None
    xfailed: Digest | None = None
    """Those of ``ran`` that were expected failures. Version 1 did not tell them apart."""
    shards: tuple[int, ...] = ()
    """Those that gave their signal, out of ``shard_count``."""
    shard_count: int = 0

    @property
    def rosters(self) -> list[str]:
        return [each for each in (self.ran, self.skipped, self.xfailed) if each]


class RunSummary(Struct, frozen=True):
    format: int
    id: str
    commit: str
    base: str | None
    time: datetime | None
    configs: dict[str, ConfigSummary]
    recorded: datetime | None = None
    """Orders a run that names no time. Only version 1 holds it in the run's own file."""
    branch: str = ""


def time_of(summary: RunSummary) -> datetime:
    """When the run happened, or else a time that places it in the order of recording."""
    return summary.time or summary.recorded or datetime.min.replace(tzinfo=UTC)


def _trouble(test: str, incidents: list[Incident], config: Tally) -> Trouble:
    tries = [tuple(each) for incident in incidents for each in incident.signatures()[-_KEPT_TRIES:]]
    signatures = [each for errors in tries for each in errors]
    has_numbers = any(each.measured or each.further or each.rest for each in signatures)
    recovered = all(each.passed_on or not still_fails(each.tries) for each in incidents)
    is_flaky = recovered and not any(each.polluters for each in incidents)
    passed_in = {
        attempt.job.name
        for attempt in (() if recovered else config.attempts)
        if any(each.outcome is Outcome.PASSED for each in attempt.results.tries_of(test))
    }
    return Trouble(
        state=State.FLAKY if is_flaky else State.FAILED,
        passed_in=tuple(sorted(passed_in)),
        signatures=tuple(dict.fromkeys(each.shape if has_numbers else each for each in signatures)),
        failed_tries=max(
            sum(not each.extra for each in incident.failed_tries) or 1 for incident in incidents
        ),
        errors=max(map(len, tries)),
        tries=tuple(tries) if has_numbers else (),
        doubted=any(each.doubt or each.unreplayed for each in incidents),
    )


def _duration_code(seconds: float) -> int:
    return round(math.log(min(seconds, SECONDS[-1]) / _SHORTEST, _STEP)) if seconds > _SHORTEST else 0


def _summarise_config(config: Tally, objects: NewObjects) -> ConfigSummary:
    by_test: dict[str, list[Incident]] = {}
    for incident in config.incidents:
        if not (incident.is_infra or incident.unexplained):
            by_test.setdefault(incident.test or JOB, []).append(incident)
    shards = [shard for each in config.latest if (shard := each.job.results.shard) and not each.hides_tests]
    summary = ConfigSummary(
        troubles={test: _trouble(test, by_test[test], config) for test in sorted(by_test)},
        attempt=config.attempts[-1].job.attempt,
        complete=not any(
            each.hides_tests or any(own.unexplained for own in each.incidents) for each in config.latest
        ),
        green=all(each.job.conclusion == "success" for each in config.latest),
        shards=tuple(sorted({shard.index for shard in shards})),
        shard_count=max((shard.count for shard in shards), default=0),
    )
    if not config.has_roster:
        return summary
    results = config.results
    durations = results.passed | {
        test: next((each for each in reversed(tries) if not each.extra), tries[0]).duration
        for test, tries in results.tries.items()
        if any(attempt.outcome is not Outcome.SKIPPED for attempt in tries)
    }
    ran = sorted(durations)
    return replace(
        summary,
        ran=add_roster(ran, objects),
        skipped=add_roster(sorted(results.tries.keys() - durations.keys()), objects),
        xfailed=add_roster(sorted(expected_failures(results)), objects),
        durations=objects.add(bytes(_duration_code(durations[test]) for test in ran)),
        setup=objects.add(dict(sorted(results.setup.items()))),
        sources=objects.add(dict(sorted(results.sources.items()))),
    )


def summarise(run: Run) -> tuple[RunSummary, NewObjects]:
    """A config whose jobs gave no signal at all is left out, so that an earlier run can stand in."""
    objects = NewObjects()
    configs = {
        config.config: _summarise_config(config, objects)
        for config in sorted(tally(run), key=lambda config: config.config)
        if config.has_roster
        or any(not each.is_lost and each.job.conclusion in {"success", *FAILED} for each in config.attempts)
    }
    return RunSummary(FORMAT, run.id, run.commit, run.base, run.time, configs, branch=run.branch), objects
