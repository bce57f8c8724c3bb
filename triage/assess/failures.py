"""Puts each incident before the rules, and words the result as a failure of the report."""

from collections.abc import Iterator, Sequence
from datetime import date
from fnmatch import fnmatchcase
from itertools import chain

from msgspec.structs import replace

from qtest.triage.assess.quarantine import Entry, excuse
from qtest.triage.assess.verdict import Evidence, Ruling, judge
from qtest.triage.config import Config
from qtest.triage.history.baseline import Baseline
from qtest.triage.incidents.incident import Incident
from qtest.triage.incidents.signature import Signature, lines_of
from qtest.triage.incidents.tally import Tally
from qtest.triage.model.ids import reproduce
from qtest.triage.model.report import Failure, Status, Verdict
from qtest.triage.model.results import Error
from qtest.triage.model.run import Job, Run
from qtest.triage.text import clean

_HEADLINE_LIMIT = 500


def judged(
    run: Run, config: Tally, baseline: Baseline, entries: Sequence[Entry], today: date
) -> Iterator[Failure]:
    trunk = baseline.evidence({incident.test for incident in config.incidents})
    for incident in config.incidents:
        signatures = incident.signatures()
        quarantined = excuse(entries, config.config, incident.test or "", chain(*signatures), today)
        evidence = Evidence(incident, signatures, trunk[incident.test], quarantined, run.changed_files)
        known = evidence.trunk.base.signatures if evidence.trunk.base else ()
        yield replace(
            _failure(incident, judge(evidence), signatures[-1], known), past=baseline.past(incident.test)
        )


def _failure(
    incident: Incident, ruling: Ruling, last: Sequence[Signature], known: Sequence[Signature]
) -> Failure:
    """Of several errors, the headline is the first that the base does not have."""
    index = next((index for index, each in enumerate(last) if not any(map(each.matches, known))), 0)
    error = (incident.failed_tries[-1].errors or (Error(""),))[index]
    lines = lines_of(error.message or error.detail)
    headline = lines[0] if lines else "Failed without a message"
    finding = next((each for each in incident.findings if each.text.strip() == headline), None)
    return Failure(
        job=incident.job,
        test=incident.test,
        verdict=ruling.verdict,
        confirmed=ruling.confirmed,
        status=ruling.status,
        reason=ruling.reason,
        headline=clean(headline, _HEADLINE_LIMIT),
        signature=last[index].text,
        warning=ruling.warning,
        tries=incident.tries,
        error=error,
        finding=finding or next(iter(incident.findings), None),
        reproduce=reproduce(incident.test, _command(incident.job), incident.polluters)
        if incident.test
        else "",
    )


def _command(job: Job) -> Sequence[str]:
    logged = job.explanation.tests if job.explanation else None
    return job.results.rerun_command or (logged.rerun_command if logged else ())


def is_unstable(job: Job, settings: Config) -> bool:
    return any(job.name == pattern or fnmatchcase(job.name, pattern) for pattern in settings.unstable_jobs)


def finished(failure: Failure, settings: Config) -> Failure:
    if failure.test and not failure.reproduce:
        failure = replace(failure, reproduce=reproduce(failure.test, _command(failure.job)))
    if failure.status is Status.PASS or not is_unstable(failure.job, settings):
        return failure
    reason = f"the job is marked unstable; otherwise {failure.verdict}: {failure.reason}"
    return replace(failure, verdict=Verdict.QUARANTINED, status=Status.PASS, confirmed=False, reason=reason)
