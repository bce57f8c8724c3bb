"""The rules that compare a failure with the base."""

from qtest.triage.assess import sameness
from qtest.triage.assess.numbers import Agreement, NumberCheck, worst
from qtest.triage.assess.verdict.ruling import Evidence, Ruling, blame, both_sides, shapes_of
from qtest.triage.incidents.evidence import Sighting, State, Trunk
from qtest.triage.incidents.signature import all_known
from qtest.triage.model.report import Status, Verdict
from qtest.triage.wording import short


def broken_trunk(evidence: Evidence) -> Ruling | None:
    trunk = evidence.trunk
    if not trunk.base or not _fails_alike(evidence, trunk.base) or _may_be_chance(evidence):
        return None
    where, incident = _base(trunk.base, trunk), evidence.incident
    if incident.job.name in trunk.base.passed_in and len(incident.failed_tries) == len(incident.tries):
        return blame(f"fails on {where} too, but there it also passed in this job")
    check = _against(evidence, trunk.base)
    if trunk.after:
        if not _fails_alike(evidence, trunk.after):
            return blame(f"fails that way on {where}, but not on the next, {short(trunk.after.commit)}")
        check = worst([check, _against(evidence, trunk.after)])
        where += f", and on the next, {short(trunk.after.commit)}"
    numbers, sides = check.numbers, both_sides(check, "there")
    if check.agreement is Agreement.DIFFERENT:
        return blame(f"fails on {where} too, but not the same way{sides}", numbers)
    if evidence.is_trunk_run:
        return blame(f"already failed on {where}; trunk is red until it is fixed or quarantined", numbers)
    if check.agreement is Agreement.UNDECIDED:
        reason = f"fails on {where} too, but the tries so far cannot tell whether in the same way{sides}"
        return Ruling(Verdict.BROKEN_TRUNK, Status.RERUN, reason, numbers=numbers)
    reason = f"fails the same way on {where}{sides}"
    if trunk.stand_in_for and not trunk.after:
        reason += "; only a run of the base or of a later commit can show that it was still broken"
        return Ruling(Verdict.BROKEN_TRUNK, Status.RERUN, reason, numbers=numbers)
    return Ruling(Verdict.BROKEN_TRUNK, Status.PASS, reason, numbers=numbers)


def new(evidence: Evidence) -> Ruling:
    trunk = evidence.trunk
    if not trunk.base:
        return blame(trunk.no_base)
    there = {
        State.PASSED: "passed",
        State.FAILED: "fails in another way",
        State.FLAKY: "flaked in another way, but passed,",
        State.SKIPPED: "was skipped",
        State.ABSENT: "did not run",
    }[trunk.base.state]
    reason = f"{there} on {_base(trunk.base, trunk)}"
    if trunk.after and _fails_alike(evidence, trunk.after):
        reason += (
            f"; the next, {short(trunk.after.commit)}, fails this way, so a run of the base may excuse it"
        )
    return blame(reason)


def _fails_alike(evidence: Evidence, seen: Sighting) -> bool:
    """In shape: the last try as that run did, and each earlier one as that run or a known flake did."""
    last, known = evidence.signatures[-1], shapes_of([seen, *evidence.trunk.flakes])
    is_alike = seen.state is State.FAILED and all_known(last, seen.signatures) and len(last) <= seen.errors
    return is_alike and all_known(evidence.errors, known)


def _may_be_chance(evidence: Evidence) -> bool:
    """Whether a known flake explains the base's failure, and no run next to it fails too."""
    trunk, last = evidence.trunk, evidence.signatures[-1]
    if not all_known(last, shapes_of(trunk.flakes)):
        return False
    return sum(all_known(last, seen.signatures) for seen in trunk.breakage) < 2


def _against(evidence: Evidence, seen: Sighting) -> NumberCheck:
    """The numbers of the errors that this run has, and of the others as the known flakes have them."""
    flakes = evidence.trunk.flakes
    others = [
        [each for each in errors if not all_known([each], seen.signatures)]
        for errors in evidence.signatures[:-1]
    ]
    return worst(
        [
            sameness.with_trunk(evidence.signatures, [seen], evidence.trunk.breakage),
            sameness.with_trunk(others, flakes, flakes),
        ]
    )


def _base(base: Sighting, trunk: Trunk) -> str:
    renamed = f" (as {trunk.former_id})" if trunk.former_id else ""
    if not trunk.stand_in_for:
        return f"the base {short(base.commit)}{renamed}"
    lacks = f"the base {short(trunk.stand_in_for)} has none"
    return f"{short(base.commit)}{renamed}, the nearest earlier trunk run ({lacks})"
