"""From evidence to a verdict with its reason. Pure: no files, no clock, no look-ups.

``RULES`` are tried in order, and the first that applies decides. ``new`` needs no evidence and
comes last.
"""

import re
from collections.abc import Callable, Sequence
from itertools import chain

from msgspec import Struct

from qtest.triage.incidents.evidence import Sighting, State, Trunk
from qtest.triage.incidents.incident import Incident
from qtest.triage.incidents.signature import Signature, all_known
from qtest.triage.model.report import Status, Verdict
from qtest.triage.wording import count, listing, short

BURST = 0.44
"""How often one flaky failure is followed by another, in published rerun studies."""
BURST_WEIGHT = 4
"""How many of a test's own failed tries that figure counts for."""
SHORT_STREAK = 3
"""One flake in five fails this many tries in a row, however rare it is."""
IMPLAUSIBLE = 0.001
"""A longer streak that a flake gives less often than this is not that flake."""

_ABSENT_THING = re.compile(r"(?i)not found|not recognized|\b404\b|manifest unknown|does not exist|no such")
_SETS_UP_CI = re.compile(
    r"(?i)(?:^|/)(?:\.github/(?:workflows|actions)/|\.ci/|\.circleci/|[^/]*(?:dockerfile|jenkinsfile)"
    r"|\.gitlab-ci\.yml|\.travis\.yml|\.gitmodules|action\.ya?ml|environment\.ya?ml|[^/]*requirements[^/]*\.txt"
    r"|pyproject\.toml|package(?:-lock)?\.json)"
)


class Evidence(Struct, frozen=True):
    incident: Incident
    signatures: Sequence[Sequence[Signature]]
    """Those of each failed try."""
    trunk: Trunk = Trunk()
    quarantine: str = ""
    """Why it is quarantined, if live entries cover all its errors."""
    changed_files: Sequence[str] = ()


class Ruling(Struct, frozen=True):
    verdict: Verdict
    status: Status
    reason: str
    confirmed: bool = False
    warning: str = ""


def judge(evidence: Evidence) -> Ruling:
    return next((ruling for rule in RULES if (ruling := rule(evidence))), None) or _new(evidence)


def _passed_afterwards(evidence: Evidence) -> Ruling | None:
    incident, trunk = evidence.incident, evidence.trunk
    if not incident.passed_on:
        return None
    if incident.is_infra:
        return Ruling(Verdict.INFRA, Status.PASS, "the infrastructure failed, and a rerun passed", True)
    reason = f"failed {count(len(evidence.signatures), 'time')}, then passed on {incident.passed_on}"
    if incident.unreplayed and not all_known(
        list(chain(*evidence.signatures)), _flake_signatures(trunk.flakes)
    ):
        doubt = "its earlier tests were not replayed, so it may depend on their order"
        return Ruling(Verdict.FLAKY, Status.RERUN, f"{reason}; {doubt}")
    if trunk.flakes:
        return Ruling(Verdict.FLAKY, Status.PASS, f"{reason}; {_rate(trunk.flakes, trunk)}", True)
    warning = "Trunk has never seen this flake: the change may have made it flaky."
    return Ruling(Verdict.FLAKY, Status.PASS, f"{reason}; trunk has never seen it flake", True, warning)


def _quarantined(evidence: Evidence) -> Ruling | None:
    return Ruling(Verdict.QUARANTINED, Status.PASS, evidence.quarantine) if evidence.quarantine else None


def _order_dependent(evidence: Evidence) -> Ruling | None:
    if not (polluters := evidence.incident.polluters):
        return None
    reason = f"passes alone, and fails again after {listing(polluters)}"
    return Ruling(Verdict.ORDER_DEPENDENT, Status.FAIL, reason, True)


def _unknown(evidence: Evidence) -> Ruling | None:
    if not evidence.incident.unexplained:
        return None
    return Ruling(
        Verdict.UNKNOWN, Status.FAIL, "no whole report or log line explains it, so nothing excuses it"
    )


def _infra(evidence: Evidence) -> Ruling | None:
    if not evidence.incident.is_infra:
        return None
    finding = evidence.incident.findings[0]
    suspects = [path for path in evidence.changed_files if _SETS_UP_CI.search(path)]
    if suspects and _ABSENT_THING.search(finding.text):
        reason = f"the job could not find something, and the change edits {listing(suspects)}"
        return Ruling(Verdict.NEW, Status.FAIL, reason)
    reason = f"line {finding.line} of the log shows that the infrastructure failed; a rerun would confirm it"
    return Ruling(Verdict.INFRA, Status.RERUN, reason)


def _broken_trunk(evidence: Evidence) -> Ruling | None:
    trunk = evidence.trunk
    if not trunk.base or trunk.base.state is not State.FAILED:
        return None
    *earlier, last = evidence.signatures
    if not all_known(last, trunk.base.signatures) or len(last) > trunk.base.errors:
        return None
    known = [*trunk.base.signatures, *_flake_signatures(trunk.flakes)]
    if not all(all_known(signatures, known) for signatures in earlier):
        return None
    reason = f"fails the same way on {_base(trunk.base, trunk)}"
    if all_known(last, _flake_signatures(trunk.flakes)):
        warning = "Trunk also flakes this way, so the base may have failed by chance."
        return Ruling(Verdict.BROKEN_TRUNK, Status.PASS, reason, warning=warning)
    return Ruling(Verdict.BROKEN_TRUNK, Status.PASS, reason)


def _known_flake(evidence: Evidence) -> Ruling | None:
    here = set(chain(*evidence.signatures))
    alike = [
        flake for flake in evidence.trunk.flakes if any(all_known([each], flake.signatures) for each in here)
    ]
    if not all_known(list(here), _flake_signatures(alike)):
        return None
    streak, rate = len(evidence.signatures), _rate(alike, evidence.trunk)
    if streak > SHORT_STREAK and chance_of_streak(streak, alike, evidence.trunk.runs) < IMPLAUSIBLE:
        return Ruling(
            Verdict.NEW, Status.FAIL, f"{rate}, too seldom to explain {streak} failed tries in a row"
        )
    reason = f"{rate} with this error, so {count(streak, 'failed try', 'failed tries')} may be that flake"
    return Ruling(Verdict.FLAKY, Status.RERUN, f"{reason}; a passing rerun would confirm it")


def chance_of_streak(streak: int, flakes: Sequence[Sighting], runs: int) -> float:
    """How often a test with these flakes fails its first ``streak`` tries, allowing for bursts."""
    rate = len(flakes) / max(runs, len(flakes))
    failed = sum(flake.failed_tries for flake in flakes)
    own_burst = (failed - len(flakes) + BURST * BURST_WEIGHT) / (failed + BURST_WEIGHT)
    return rate * max(BURST, own_burst) ** (streak - 1)


def _new(evidence: Evidence) -> Ruling:
    trunk = evidence.trunk
    if not trunk.base:
        return Ruling(Verdict.NEW, Status.FAIL, trunk.no_base)
    there = {
        State.PASSED: "passed",
        State.FAILED: "fails in another way",
        State.FLAKY: "flaked in another way, but passed,",
        State.SKIPPED: "was skipped",
        State.ABSENT: "did not run",
    }[trunk.base.state]
    return Ruling(Verdict.NEW, Status.FAIL, f"{there} on {_base(trunk.base, trunk)}")


def _base(base: Sighting, trunk: Trunk) -> str:
    if not trunk.stand_in_for:
        return f"the base {short(base.commit)}"
    return (
        f"{short(base.commit)}, the nearest earlier trunk run (the base {short(trunk.stand_in_for)} has none)"
    )


def _flake_signatures(flakes: Sequence[Sighting]) -> list[Signature]:
    return [each for flake in flakes for each in flake.signatures]


def _rate(flakes: Sequence[Sighting], trunk: Trunk) -> str:
    return f"flaked in {len(flakes):,} of {count(trunk.runs, 'trunk run')}"


RULES: Sequence[Callable[[Evidence], Ruling | None]] = (
    _passed_afterwards,
    _quarantined,
    _order_dependent,
    _unknown,
    _infra,
    _broken_trunk,
    _known_flake,
)
