"""Puts each incident before the rules, and words the result as a failure of the report."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from qtest.triage.assess.quarantine import Entry, covering
from qtest.triage.assess.renames import former_selves
from qtest.triage.assess.verdict import judge
from qtest.triage.assess.verdict.ruling import Evidence
from qtest.triage.config import Config, matches
from qtest.triage.history.baseline import Baseline
from qtest.triage.history.summary import JOB
from qtest.triage.incidents.evidence import State, Trunk
from qtest.triage.incidents.incident import Incident
from qtest.triage.incidents.signature import Signature, lines_of
from qtest.triage.incidents.tally import Tally
from qtest.triage.model.findings import Finding
from qtest.triage.model.ids import reproduce
from qtest.triage.model.report import Failure, Status, Verdict
from qtest.triage.model.results import Error, still_fails
from qtest.triage.model.run import Job, Run
from qtest.triage.text import clean

_HEADLINE_LIMIT = 500
_MOST_NUMBERS = 10


def judged(
    run: Run, config: Tally, baseline: Baseline, entries: Sequence[Entry], gone: Collection[str]
) -> Iterator[Failure]:
    """One failure for each incident. ``entries`` are the live ones, and ``gone`` the base's absent tests."""
    # Only a test that has failed on trunk, perhaps under a name that is gone, has errors to be compared with.
    may_be_renamed = bool(baseline.troubled(gone))
    incidents = [
        (each, each.signatures(whole=may_be_renamed or bool(baseline.troubled([each.test or JOB]))))
        for each in config.incidents
    ]
    trunk = _trunk_records(incidents, baseline, gone)
    for incident, signatures in incidents:
        test = incident.test or JOB
        quarantined = covering(entries, config.config, test, chain(*signatures))
        evidence = Evidence(
            incident, signatures, trunk[test], quarantined, run.changed_files, run.pull_request is None
        )
        yield replace(_failure(evidence), past=baseline.past(trunk[test].former_id or test))


def _trunk_records(
    incidents: Sequence[tuple[Incident, list[list[Signature]]]], baseline: Baseline, gone: Collection[str]
) -> dict[str, Trunk]:
    errors = {incident.test or JOB: signatures[-1] for incident, signatures in incidents}
    also_passed = {each.test or JOB for each, _ in incidents if each.passed_on or not still_fails(each.tries)}
    trunk = baseline.evidence(errors, counted=also_passed)
    unknown = {
        test: errors[test]
        for test, record in trunk.items()
        if test != JOB and record.base and record.base.state is State.ABSENT and not record.flakes
    }
    return trunk | former_selves(unknown, gone, baseline) if unknown and gone else trunk


def _failure(evidence: Evidence) -> Failure:
    """Of several errors, the headline is the first that the base does not have."""
    incident, last, ruling = evidence.incident, evidence.signatures[-1], judge(evidence)
    known = evidence.trunk.base.signatures if evidence.trunk.base else ()
    index = next((index for index, each in enumerate(last) if not any(map(each.matches, known))), 0)
    error = (incident.failed_tries[-1].errors or (Error(""),))[index]
    lines = lines_of(error.message or error.detail)
    headline = lines[0] if lines else "Failed without a message"
    finding = next((each for each in incident.findings if each.text.strip() == headline), None)
    command = reproduce(incident.test, _command(incident.job), incident.polluters) if incident.test else ""
    return Failure(
        job=incident.job,
        test=incident.test,
        verdict=ruling.verdict,
        confirmed=ruling.confirmed,
        status=ruling.status,
        reason=ruling.reason,
        headline=clean(headline, _HEADLINE_LIMIT),
        signature="" if last[index].is_heading else last[index].text,
        values=last[index].values,
        numbers=ruling.numbers[:_MOST_NUMBERS],
        warning=ruling.warning,
        tries=incident.tries,
        error=error,
        finding=finding or next(iter(incident.findings), None) or _line_in_log(incident),
        reproduce=command,
    )


def _line_in_log(incident: Incident) -> Finding | None:
    explanation = incident.job.explanation
    return explanation.lines.get(incident.test) if explanation and incident.test else None


def _command(job: Job) -> Sequence[str]:
    logged = job.explanation.tests if job.explanation else None
    return job.results.rerun_command or (logged.rerun_command if logged else ())


def is_unstable(job: Job, settings: Config) -> bool:
    return matches(job.name, *settings.unstable_jobs)


def finished(failure: Failure, settings: Config) -> Failure:
    if failure.test and not failure.reproduce:
        failure = replace(failure, reproduce=reproduce(failure.test, _command(failure.job)))
    if failure.status is Status.PASS or not is_unstable(failure.job, settings):
        return failure
    reason = f"the job is marked unstable; otherwise {failure.verdict}: {failure.reason}"
    return replace(failure, verdict=Verdict.QUARANTINED, status=Status.PASS, confirmed=False, reason=reason)
