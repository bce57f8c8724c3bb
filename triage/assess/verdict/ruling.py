"""What a rule is given and what it answers, with the phrases that several rules share."""

from collections.abc import Sequence
from itertools import chain

from msgspec import Struct

from qtest.triage.assess.numbers import NumberCheck
from qtest.triage.assess.quarantine import Entry
from qtest.triage.incidents.evidence import Sighting, Trunk
from qtest.triage.incidents.incident import Incident
from qtest.triage.incidents.signature import Signature
from qtest.triage.model.report import Numbers, Status, Verdict
from qtest.triage.wording import count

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


def blame(reason: str, numbers: tuple[Numbers, ...] = ()) -> Ruling:
    return Ruling(Verdict.NEW, Status.FAIL, reason, numbers=numbers)


def shapes_of(sightings: Sequence[Sighting]) -> list[Signature]:
    return [each for seen in sightings for each in seen.signatures]


def both_sides(check: NumberCheck, there: str) -> str:
    pairs = [f"{each.here} here, {each.there} {there}" for each in check.numbers]
    return f" ({'; '.join(pairs[:_NUMBERS_IN_A_REASON])})" if pairs else ""


def share_failed(incident: Incident) -> str:
    return f"failed {len(incident.failed_tries):,} of {count(len(incident.tries), 'try', 'tries')}"


def trunk_rate(flakes: Sequence[Sighting], trunk: Trunk) -> str:
    return f"flaked in {len(flakes):,} of {count(trunk.runs, 'trunk run')}"
