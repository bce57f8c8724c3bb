"""Adds to each failure whom to ask: the test's owners, and the commits in which it broke on trunk."""

from functools import cache

from msgspec.structs import replace

from qtest.triage.assess.owners import Owners, owners_here
from qtest.triage.assess.suspects import suspects
from qtest.triage.history import History
from qtest.triage.history.breakages import breakages
from qtest.triage.history.timeline import Timeline
from qtest.triage.model.ids import file_of, split
from qtest.triage.model.report import Failure, Report, Status, Verdict
from qtest.triage.model.run import same_commit


def attributed(report: Report, history: History, owners: Owners | None = None) -> Report:
    """No verdict changes. ``owners`` are by default those of the checkout in the working directory."""
    if not report.groups:
        return report
    known = owners or owners_here()
    timeline_of = cache(lambda config: history.timeline(config, without=report.run))
    suspects_in = cache(suspects)

    def attribute(failure: Failure) -> Failure:
        if not failure.test:
            return failure
        file = failure.job.results.sources.get(split(failure.test)[0]) or file_of(failure.test)
        began = _began(failure, report, timeline_of(failure.job.config))
        return replace(
            failure, owners=known.of(file), began=began, suspects=suspects_in(*began) if began else ()
        )

    groups = (replace(group, failures=tuple(map(attribute, group.failures))) for group in report.groups)
    return replace(report, groups=tuple(groups))


def _began(failure: Failure, report: Report, timeline: Timeline) -> tuple[str, str] | None:
    base, run = report.compared_with, report.run
    is_trunks = run.pull_request is None or failure.verdict in (Verdict.BROKEN_TRUNK, Verdict.QUARANTINED)
    if not base or not failure.test or report.against or not is_trunks:
        return None
    for breakage in breakages(timeline, failure.test):
        commits = (each.commit for each in timeline.runs[breakage.first : breakage.last + 1])
        if breakage.signature == failure.signature and any(same_commit(each, base) for each in commits):
            return breakage.last_good or "", timeline.runs[breakage.first].commit
    breaks_trunk = run.pull_request is None and failure.status is Status.FAIL and base != run.commit
    return (base, run.commit) if breaks_trunk else None
