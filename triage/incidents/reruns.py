"""Follows each sign of failure through the attempts of one job. No other job's try is a retry of it."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from qtest.triage.incidents.attempt import Attempt
from qtest.triage.incidents.incident import Incident
from qtest.triage.model.ids import is_module
from qtest.triage.model.results import Outcome, Results, Try, ever_failed, still_fails
from qtest.triage.wording import listing

SILENT = ("skipped", "neutral")
"""The conclusions of an attempt that undoes nothing."""
_RERUN = "a rerun of the job"
_PASSED = Try(Outcome.PASSED)


def incidents_of(attempts: Sequence[Attempt]) -> list[Incident]:
    """Those of one job, whose attempts are given in order."""
    failed = {
        test: None
        for attempt in attempts
        for test, tries in attempt.results.tries.items()
        if ever_failed(tries)
    }
    return [*(_follow_test(test, attempts) for test in failed), *_follow_own_failures(attempts)]


def _follow_test(test: str, attempts: Sequence[Attempt]) -> Incident:
    incident = Incident(attempts[0].job, test, ())
    failed_in: Attempt | None = None
    for attempt in attempts:
        results = attempt.results
        tries = results.tries_of(test) or _implied_tries(test, failed_in, attempt)
        if not tries:
            continue
        is_open = bool(failed_in and (not incident.passed_on or incident.doubt or incident.unreplayed))
        if ever_failed(tries):
            failed_in = attempt
            recovered = not still_fails(tries) and any(t.outcome.failing and not t.extra for t in tries)
            incident = replace(
                incident,
                job=attempt.job,
                passed_on="a retry" if recovered else "",
                doubt=results.doubts.get(test, ""),
                unreplayed=test in results.unreplayed,
                relapsed=is_open and tries[0].outcome.failing,
                polluters=results.polluters.get(test, incident.polluters),
            )
        elif failed_in and is_open and any(each.outcome is Outcome.PASSED for each in tries):
            doubt = _difference(failed_in.results, results)
            incident = replace(incident, passed_on=_RERUN, doubt=doubt, unreplayed=False, relapsed=False)
        incident = replace(incident, attempts=(*incident.attempts, tuple(tries)))
    return replace(incident, passed_on="") if incident.polluters else incident


def _implied_tries(test: str, failed_in: Attempt | None, attempt: Attempt) -> list[Try]:
    """A pass that no report spells out: a module is collected again, or a job that only has logs is green."""
    if not failed_in:
        return []
    job = attempt.job
    collected = is_module(test) and any(each.startswith(f"{test}::") for each in job.results.passed)
    vouches = job.conclusion == "success" and not job.has_report and test not in failed_in.job.results
    return [_PASSED] if collected or vouches else []


def _difference(failed: Results, passed: Results) -> str:
    """What kept a rerun from repeating the experiment. A CPU's model may differ, but not its features."""
    before, after = failed.environment | failed.seeds, passed.environment | passed.seeds
    changes = [
        f"{name} {after[name]} instead of {before[name]}"
        for name in before
        if name != "cpu" and after.get(name, before[name]) != before[name]
    ]
    return f"the rerun had {listing(changes)}" if changes else ""


def _follow_own_failures(attempts: Sequence[Attempt]) -> Iterator[Incident]:
    """Each stands until a later attempt gets past it."""
    followed: dict[object, Incident] = {}
    for attempt in attempts:
        if not attempt.is_lost and attempt.job.conclusion not in SILENT:
            followed = {
                kind: settled for kind, each in followed.items() if (settled := _after(each, attempt))
            }
        for incident in attempt.incidents:
            kind = _kind(incident)
            if earlier := followed.pop(kind, None):
                relapsed = earlier.job.attempt < incident.job.attempt
                incident = replace(incident, attempts=earlier.attempts + incident.attempts, relapsed=relapsed)
            followed[kind] = incident
    yield from followed.values()


def _kind(incident: Incident) -> object:
    """Equal for what counts as the same failure in two attempts."""
    if incident.is_infra or incident.unexplained:
        return incident.is_infra
    return tuple(each.shape for each in incident.signatures()[-1])


def _after(incident: Incident, attempt: Attempt) -> Incident | None:
    """What an attempt with a full signal leaves of an earlier failure."""
    job = attempt.job
    if incident.passed_on and not incident.doubt:
        return incident
    if incident.unexplained and incident.job.has_report and not (job.has_report or job.unread):
        return incident  # Only a report can make up for one that was not whole.
    if job.conclusion != "success" and (incident.is_infra or incident.unexplained):
        return None  # The earlier attempt said nothing about the change, and this one answers in its place.
    # Where its tests failed, only a log shows whether the job got past a step that comes after them.
    got_past = not incident.findings or not incident.job.results or job.explanation is not None
    if attempt.incidents or not (job.conclusion == "success" or got_past):
        return incident
    doubt = "" if incident.is_infra else _difference(incident.job.results, job.results)
    return replace(incident, passed_on=_RERUN, doubt=doubt, relapsed=False)
