"""From evidence to a verdict with its reason. Pure: no files, no clock, no look-ups.

``RULES`` are tried in order, and the first that applies decides. ``new`` needs no evidence and
comes last.
"""

from collections.abc import Callable, Sequence

from qtest.triage.assess.verdict.base import broken_trunk, new
from qtest.triage.assess.verdict.entries import quarantined, quarantined_with_other_numbers
from qtest.triage.assess.verdict.flakes import confirmed_flake, doubted_flake, known_flake, made_flaky
from qtest.triage.assess.verdict.infrastructure import infra, infra_passed_afterwards
from qtest.triage.assess.verdict.ruling import Evidence, Ruling, blame, share_failed
from qtest.triage.model.report import Status, Verdict
from qtest.triage.wording import listing


def judge(evidence: Evidence) -> Ruling:
    return next((ruling for rule in RULES if (ruling := rule(evidence))), None) or new(evidence)


def _repeated(evidence: Evidence) -> Ruling | None:
    incident = evidence.incident
    if not incident.test or not incident.job.results.repeats:
        return None
    return blame(f"{share_failed(incident)}, and --repeat excuses no failure")


def _order_dependent(evidence: Evidence) -> Ruling | None:
    if not (polluters := evidence.incident.polluters):
        return None
    reason = f"passes alone, and fails again after {listing(polluters)}"
    return Ruling(Verdict.ORDER_DEPENDENT, Status.FAIL, reason, True)


def _unknown(evidence: Evidence) -> Ruling | None:
    if not evidence.incident.unexplained:
        return None
    reason = "no whole report or log line explains it, so nothing excuses it"
    return Ruling(Verdict.UNKNOWN, Status.FAIL, reason)


RULES: Sequence[Callable[[Evidence], Ruling | None]] = (
    _repeated,
    infra_passed_afterwards,
    confirmed_flake,
    quarantined,
    _order_dependent,
    made_flaky,
    doubted_flake,
    _unknown,
    infra,
    broken_trunk,
    known_flake,
    quarantined_with_other_numbers,
)
