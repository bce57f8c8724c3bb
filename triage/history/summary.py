"""The stored form of a trunk run: what did not pass, what ran, and how long it took."""

import math
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from qtest.triage.history.files import Digest, NewObjects
from qtest.triage.history.roster import add_roster
from qtest.triage.incidents.evidence import State
from qtest.triage.incidents.incident import Incident
from qtest.triage.incidents.signature import Signature
from qtest.triage.incidents.tally import Tally, tally
from qtest.triage.model.results import Outcome
from qtest.triage.model.run import FAILED, Run

FORMAT = 1
JOB = ""
"""Stands for the test id in a job's own failure."""

# A duration takes one byte: steps of 8% from a tenth of a millisecond to nine hours.
_SHORTEST, _STEP = 1e-4, 1.08
SECONDS = [_SHORTEST * _STEP**code for code in range(256)]


class Trouble(Struct, frozen=True, array_like=True, gc=False):
    """A test that failed at least once. ``state`` is failed or flaky."""

    state: State
    signatures: tuple[Signature, ...]
    failed_tries: int
    errors: int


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


class RunSummary(Struct, frozen=True):
    format: int
    id: str
    commit: str
    base: str | None
    time: datetime | None
    configs: dict[str, ConfigSummary]
    recorded: datetime | None = None
    """When it was stored. Not part of its identity."""


def _trouble(incidents: list[Incident]) -> Trouble:
    tries = [signatures for incident in incidents for signatures in incident.signatures()]
    return Trouble(
        State.FLAKY if all(each.passed_on and not each.unreplayed for each in incidents) else State.FAILED,
        tuple(dict.fromkeys(each for signatures in tries for each in signatures)),
        max(len(incident.failed_tries) for incident in incidents),
        max(map(len, tries)),
    )


def _duration_code(seconds: float) -> int:
    return round(math.log(min(seconds, SECONDS[-1]) / _SHORTEST, _STEP)) if seconds > _SHORTEST else 0


def _summarise_config(config: Tally, objects: NewObjects) -> ConfigSummary:
    by_test: dict[str, list[Incident]] = {}
    for incident in config.incidents:
        if not (incident.is_infra or incident.unexplained):
            by_test.setdefault(incident.test or JOB, []).append(incident)
    summary = ConfigSummary(
        troubles={test: _trouble(by_test[test]) for test in sorted(by_test)},
        attempt=config.attempts[-1].job.attempt,
        complete=not any(
            each.is_lost or (each.incident and each.incident.unexplained) for each in config.latest
        ),
        green=all(each.job.conclusion == "success" for each in config.latest),
    )
    if not config.has_roster:
        return summary
    results = config.results
    durations = results.passed | {
        test: tries[-1].duration
        for test, tries in results.tries.items()
        if any(attempt.outcome is not Outcome.SKIPPED for attempt in tries)
    }
    ran = sorted(durations)
    return replace(
        summary,
        ran=add_roster(ran, objects),
        skipped=add_roster(sorted(results.tries.keys() - durations.keys()), objects),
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
    return RunSummary(FORMAT, run.id, run.commit, run.base, run.time, configs), objects
