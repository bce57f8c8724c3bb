"""From evidence to a verdict with its reason. Pure: no files, no clock, no look-ups.

``RULES`` are tried in order, and the first that applies decides. ``new`` needs no evidence and
comes last.
"""

import re
from collections.abc import Callable, Sequence
from itertools import chain

from msgspec import Struct

from qtest.triage.assess import sameness
from qtest.triage.assess.numbers import Agreement, Comparison, worst
from qtest.triage.assess.quarantine import Entry
from qtest.triage.assess.rates import is_too_frequent, is_too_long, record_of, recurrences
from qtest.triage.incidents.evidence import Sighting, State, Trunk
from qtest.triage.incidents.incident import Incident
from qtest.triage.incidents.signature import Signature, all_known
from qtest.triage.model.report import Numbers, Status, Verdict
from qtest.triage.model.run import FAILED
from qtest.triage.wording import count, listing, short

_ABSENT_THING = re.compile(r"(?i)not found|not recognized|\b404\b|manifest unknown|does not exist|no such")
_SETS_UP_CI = re.compile(
    r"(?i)(?:^|/)(?:\.github/(?:workflows|actions)/|\.ci/|\.circleci/|[^/]*(?:dockerfile|jenkinsfile)"
    r"|\.gitlab-ci\.yml|\.travis\.yml|\.gitmodules|action\.ya?ml|environment\.ya?ml|[^/]*requirements[^/]*\.txt"
    r"|pyproject\.toml|package(?:-lock)?\.json)"
)
_NUMBERS_IN_A_REASON = 3


class Evidence(Struct, frozen=True):
    incident: Incident
    signatures: Sequence[Sequence[Signature]]
    """Those of each failed try."""
    trunk: Trunk = Trunk()
    entries: Sequence[Entry] = ()
    """The live quarantine entries, if they cover the shapes of all its errors."""
    changed_files: Sequence[str] = ()
    is_trunk_run: bool = False

    @property
    def errors(self) -> list[Signature]:
        return list(chain(*self.signatures))


class Ruling(Struct, frozen=True):
    verdict: Verdict
    status: Status
    reason: str
    confirmed: bool = False
    warning: str = ""
    numbers: tuple[Numbers, ...] = ()


def judge(evidence: Evidence) -> Ruling:
    return next((ruling for rule in RULES if (ruling := rule(evidence))), None) or _new(evidence)


def _blame(reason: str, numbers: tuple[Numbers, ...] = ()) -> Ruling:
    return Ruling(Verdict.NEW, Status.FAIL, reason, numbers=numbers)


def _repeated(evidence: Evidence) -> Ruling | None:
    incident = evidence.incident
    if not incident.test or not incident.job.results.repeats:
        return None
    return _blame(f"{_share(incident)}, and --repeat excuses no failure")


def _infra_passed_afterwards(evidence: Evidence) -> Ruling | None:
    if not (evidence.incident.is_infra and evidence.incident.passed_on):
        return None
    return Ruling(Verdict.INFRA, Status.PASS, "the infrastructure failed, and a rerun passed", True)


def _confirmed_flake(evidence: Evidence) -> Ruling | None:
    incident, trunk = evidence.incident, evidence.trunk
    if not incident.passed_on or _doubt(evidence) or _made_flaky(evidence):
        return None
    reason, warning = _recovery(incident), ""
    if trunk.flakes:
        reason += f"; {_rate(trunk.flakes, trunk)}"
    elif trunk.runs:
        reason += f"; it never flaked in {count(trunk.runs, 'trunk run')}"
        warning = "Trunk has never seen this flake: the change may have made it flaky."
    return Ruling(Verdict.FLAKY, Status.PASS, reason, True, warning)


def _doubt(evidence: Evidence) -> str:
    """Why a later pass confirms no flake. That trunk knows the flake makes up for a replay."""
    incident = evidence.incident
    if incident.doubt or not incident.unreplayed:
        return incident.doubt
    confirmed = [flake for flake in evidence.trunk.flakes if not flake.doubted]
    if all_known(evidence.errors, _shapes(confirmed)) and incident.job.conclusion not in FAILED:
        return ""
    return "its earlier tests were not replayed, so it may depend on their order"


def _quarantined(evidence: Evidence) -> Ruling | None:
    if not evidence.entries or (numbers := _against_entries(evidence)).agreement is not Agreement.SAME:
        return None
    return Ruling(Verdict.QUARANTINED, Status.PASS, _quarantine(evidence), numbers=numbers.numbers)


def _order_dependent(evidence: Evidence) -> Ruling | None:
    if not (polluters := evidence.incident.polluters):
        return None
    reason = f"passes alone, and fails again after {listing(polluters)}"
    return Ruling(Verdict.ORDER_DEPENDENT, Status.FAIL, reason, True)


def _made_flaky(evidence: Evidence) -> Ruling | None:
    """It both fails and passes here, but not as it does on trunk."""
    incident, trunk = evidence.incident, evidence.trunk
    if not incident.passed_on and incident.tries[0].outcome.failing:
        return None
    if trunk.lacks:
        return _blame(f"{_share(incident)}, and the base lacks this test, so the flake is the change's")
    if incident.relapsed and (trunk.runs or _doubt(evidence)):
        doubt = f"; {_doubt(evidence)}" if _doubt(evidence) else ""
        return _blame(f"its first try failed again in the job's rerun{doubt}")
    record = record_of(trunk.flakes, trunk)
    if trunk.runs and (
        is_too_long(incident.streak, record) or is_too_frequent(recurrences(incident.attempts), record)
    ):
        return _blame(f"{_share(incident)}, far more often than before: it {_rate(trunk.flakes, trunk)}")
    return None


def _doubted_flake(evidence: Evidence) -> Ruling | None:
    if not evidence.incident.passed_on:
        return None
    return Ruling(Verdict.FLAKY, Status.RERUN, f"{_recovery(evidence.incident)}, but {_doubt(evidence)}")


def _unknown(evidence: Evidence) -> Ruling | None:
    if not evidence.incident.unexplained:
        return None
    reason = "no whole report or log line explains it, so nothing excuses it"
    return Ruling(Verdict.UNKNOWN, Status.FAIL, reason)


def _infra(evidence: Evidence) -> Ruling | None:
    if not evidence.incident.is_infra:
        return None
    finding = evidence.incident.findings[0]
    suspects = [path for path in evidence.changed_files if _SETS_UP_CI.search(path)]
    if suspects and _ABSENT_THING.search(finding.text):
        return _blame(f"the job could not find something, and the change edits {listing(suspects)}")
    reason = f"line {finding.line} of the log shows that the infrastructure failed; a rerun would confirm it"
    return Ruling(Verdict.INFRA, Status.RERUN, reason)


def _broken_trunk(evidence: Evidence) -> Ruling | None:
    trunk = evidence.trunk
    if not trunk.base or not _fails_alike(evidence, trunk.base) or _may_be_chance(evidence):
        return None
    where, incident = _base(trunk.base, trunk), evidence.incident
    if incident.job.name in trunk.base.passed_in and len(incident.failed_tries) == len(incident.tries):
        return _blame(f"fails on {where} too, but there it also passed in this job")
    comparison = _against(evidence, trunk.base)
    if trunk.after:
        if not _fails_alike(evidence, trunk.after):
            return _blame(f"fails that way on {where}, but not on the next, {short(trunk.after.commit)}")
        comparison = worst([comparison, _against(evidence, trunk.after)])
        where += f", and on the next, {short(trunk.after.commit)}"
    numbers, sides = comparison.numbers, _both_sides(comparison, "there")
    if comparison.agreement is Agreement.DIFFERENT:
        return _blame(f"fails on {where} too, but not the same way{sides}", numbers)
    if evidence.is_trunk_run:
        return _blame(f"already failed on {where}; trunk is red until it is fixed or quarantined", numbers)
    if comparison.agreement is Agreement.UNDECIDED:
        reason = f"fails on {where} too, but the tries so far cannot tell whether in the same way{sides}"
        return Ruling(Verdict.BROKEN_TRUNK, Status.RERUN, reason, numbers=numbers)
    reason = f"fails the same way on {where}{sides}"
    if trunk.stand_in_for and not trunk.after:
        reason += "; only a run of the base or of a later commit can show that it was still broken"
        return Ruling(Verdict.BROKEN_TRUNK, Status.RERUN, reason, numbers=numbers)
    return Ruling(Verdict.BROKEN_TRUNK, Status.PASS, reason, numbers=numbers)


def _fails_alike(evidence: Evidence, seen: Sighting) -> bool:
    """In shape: the last try as that run did, and each earlier one as that run or a known flake did."""
    last, known = evidence.signatures[-1], _shapes([seen, *evidence.trunk.flakes])
    is_alike = seen.state is State.FAILED and all_known(last, seen.signatures) and len(last) <= seen.errors
    return is_alike and all_known(evidence.errors, known)


def _may_be_chance(evidence: Evidence) -> bool:
    """Whether a known flake explains the base's failure, and no run next to it fails too."""
    trunk, last = evidence.trunk, evidence.signatures[-1]
    if not all_known(last, _shapes(trunk.flakes)):
        return False
    return sum(all_known(last, seen.signatures) for seen in trunk.breakage) < 2


def _against(evidence: Evidence, seen: Sighting) -> Comparison:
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


def _known_flake(evidence: Evidence) -> Ruling | None:
    trunk, shapes = evidence.trunk, {each.shape for each in evidence.errors}
    alike = [flake for flake in trunk.flakes if any(all_known([each], flake.signatures) for each in shapes)]
    if not all_known(evidence.errors, _shapes(alike)):
        return None
    streak, rate = evidence.incident.streak or 1, _rate(alike, trunk)
    comparison = sameness.with_trunk(evidence.signatures, alike, alike)
    numbers, sides = comparison.numbers, _both_sides(comparison, "there")
    if comparison.agreement is Agreement.DIFFERENT:
        return _blame(f"{rate}, but not the same way{sides}", numbers)
    if evidence.incident.relapsed:
        return _blame(f"{rate}, but its first try failed again in the job's rerun", numbers)
    if is_too_long(streak, record_of(alike, trunk)):
        return _blame(f"{rate}, too seldom to explain {streak} failed tries in a row", numbers)
    reason = (
        f"{rate} with this error{sides}, so {count(streak, 'failed try', 'failed tries')} may be that flake"
    )
    return Ruling(Verdict.FLAKY, Status.RERUN, f"{reason}; a passing rerun would confirm it", numbers=numbers)


def _quarantined_with_other_numbers(evidence: Evidence) -> Ruling | None:
    if not evidence.entries:
        return None
    comparison = _against_entries(evidence)
    reason = f"{_quarantine(evidence)}, but with other numbers{_both_sides(comparison, 'in the entry')}"
    if comparison.agreement is Agreement.DIFFERENT:
        return _blame(reason, comparison.numbers)
    reason += "; more tries would tell whether they vary"
    return Ruling(Verdict.QUARANTINED, Status.RERUN, reason, numbers=comparison.numbers)


def _new(evidence: Evidence) -> Ruling:
    trunk = evidence.trunk
    if not trunk.base:
        return _blame(trunk.no_base)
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
    return _blame(reason)


def _against_entries(evidence: Evidence) -> Comparison:
    runs = evidence.trunk.breakage or evidence.trunk.flakes
    return sameness.with_entries(evidence.signatures, evidence.entries, runs)


def _quarantine(evidence: Evidence) -> str:
    return f"quarantined until {evidence.entries[0].expires}: {evidence.entries[0].reason}"


def _shapes(sightings: Sequence[Sighting]) -> list[Signature]:
    return [each for seen in sightings for each in seen.signatures]


def _base(base: Sighting, trunk: Trunk) -> str:
    renamed = f" (as {trunk.former_id})" if trunk.former_id else ""
    if not trunk.stand_in_for:
        return f"the base {short(base.commit)}{renamed}"
    lacks = f"the base {short(trunk.stand_in_for)} has none"
    return f"{short(base.commit)}{renamed}, the nearest earlier trunk run ({lacks})"


def _both_sides(comparison: Comparison, there: str) -> str:
    pairs = [f"{each.here} here, {each.there} {there}" for each in comparison.numbers]
    return f" ({'; '.join(pairs[:_NUMBERS_IN_A_REASON])})" if pairs else ""


def _recovery(incident: Incident) -> str:
    failures = sum(not each.extra for each in incident.failed_tries)
    extra = [each.outcome.failing for each in incident.tries if each.extra]
    measured = f", and failed {sum(extra)} of {count(len(extra), 'further try', 'further tries')}"
    return f"failed {count(failures, 'time')}, then passed on {incident.passed_on}{measured if extra else ''}"


def _share(incident: Incident) -> str:
    return f"failed {len(incident.failed_tries):,} of {count(len(incident.tries), 'try', 'tries')}"


def _rate(flakes: Sequence[Sighting], trunk: Trunk) -> str:
    return f"flaked in {len(flakes):,} of {count(trunk.runs, 'trunk run')}"


RULES: Sequence[Callable[[Evidence], Ruling | None]] = (
    _repeated,
    _infra_passed_afterwards,
    _confirmed_flake,
    _quarantined,
    _order_dependent,
    _made_flaky,
    _doubted_flake,
    _unknown,
    _infra,
    _broken_trunk,
    _known_flake,
    _quarantined_with_other_numbers,
)
