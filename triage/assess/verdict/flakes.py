"""The rules for a test that passes at times, here or on trunk."""

from qtest.triage.assess import sameness
from qtest.triage.assess.numbers import Agreement
from qtest.triage.assess.rates import is_too_frequent, is_too_long, record_of, recurrences
from qtest.triage.assess.verdict.ruling import (
    Evidence,
    Ruling,
    blame,
    both_sides,
    shapes_of,
    share_failed,
    trunk_rate,
)
from qtest.triage.incidents.incident import Incident
from qtest.triage.incidents.signature import all_known
from qtest.triage.model.report import Status, Verdict
from qtest.triage.model.run import FAILED
from qtest.triage.wording import count


def confirmed_flake(evidence: Evidence) -> Ruling | None:
    incident, trunk = evidence.incident, evidence.trunk
    if not incident.passed_on or _doubt(evidence) or made_flaky(evidence):
        return None
    reason, warning = _recovery(incident), ""
    if trunk.flakes:
        reason += f"; {trunk_rate(trunk.flakes, trunk)}"
    elif trunk.runs:
        reason += f"; it never flaked in {count(trunk.runs, 'trunk run')}"
        warning = "Trunk has never seen this flake: the change may have made it flaky."
    return Ruling(Verdict.FLAKY, Status.PASS, reason, True, warning)


def made_flaky(evidence: Evidence) -> Ruling | None:
    """It both fails and passes here, but not as it does on trunk."""
    incident, trunk = evidence.incident, evidence.trunk
    if not incident.passed_on and incident.tries[0].outcome.failing:
        return None
    if trunk.lacks:
        return blame(f"{share_failed(incident)}, and the base lacks this test, so the flake is the change's")
    if incident.relapsed and (trunk.runs or _doubt(evidence)):
        doubt = f"; {_doubt(evidence)}" if _doubt(evidence) else ""
        return blame(f"its first try failed again in the job's rerun{doubt}")
    record = record_of(trunk.flakes, trunk)
    if trunk.runs and (
        is_too_long(incident.streak, record) or is_too_frequent(recurrences(incident.attempts), record)
    ):
        return blame(
            f"{share_failed(incident)}, far more often than before: it {trunk_rate(trunk.flakes, trunk)}"
        )
    return None


def doubted_flake(evidence: Evidence) -> Ruling | None:
    if not evidence.incident.passed_on:
        return None
    return Ruling(Verdict.FLAKY, Status.RERUN, f"{_recovery(evidence.incident)}, but {_doubt(evidence)}")


def known_flake(evidence: Evidence) -> Ruling | None:
    trunk, shapes = evidence.trunk, {each.shape for each in evidence.errors}
    alike = [flake for flake in trunk.flakes if any(all_known([each], flake.signatures) for each in shapes)]
    if not all_known(evidence.errors, shapes_of(alike)):
        return None
    streak, rate = evidence.incident.streak or 1, trunk_rate(alike, trunk)
    check = sameness.with_trunk(evidence.signatures, alike, alike)
    numbers, sides = check.numbers, both_sides(check, "there")
    if check.agreement is Agreement.DIFFERENT:
        return blame(f"{rate}, but not the same way{sides}", numbers)
    if evidence.incident.relapsed:
        return blame(f"{rate}, but its first try failed again in the job's rerun", numbers)
    if is_too_long(streak, record_of(alike, trunk)):
        return blame(f"{rate}, too seldom to explain {streak} failed tries in a row", numbers)
    reason = (
        f"{rate} with this error{sides}, so {count(streak, 'failed try', 'failed tries')} may be that flake"
    )
    return Ruling(Verdict.FLAKY, Status.RERUN, f"{reason}; a passing rerun would confirm it", numbers=numbers)


def _doubt(evidence: Evidence) -> str:
    """Why a later pass confirms no flake. That trunk knows the flake makes up for a replay."""
    incident = evidence.incident
    if incident.doubt or not incident.unreplayed:
        return incident.doubt
    confirmed = [flake for flake in evidence.trunk.flakes if not flake.doubted]
    if all_known(evidence.errors, shapes_of(confirmed)) and incident.job.conclusion not in FAILED:
        return ""
    return "its earlier tests were not replayed, so it may depend on their order"


def _recovery(incident: Incident) -> str:
    failures = sum(not each.extra for each in incident.failed_tries)
    extra = [each.outcome.failing for each in incident.tries if each.extra]
    measured = f", and failed {sum(extra)} of {count(len(extra), 'further try', 'further tries')}"
    return f"failed {count(failures, 'time')}, then passed on {incident.passed_on}{measured if extra else ''}"
