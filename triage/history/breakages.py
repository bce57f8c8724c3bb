"""The stretches of trunk in which a test kept failing in one way."""

from msgspec import Struct

from qtest.triage.history.timeline import Timeline
from qtest.triage.incidents.evidence import Sighting, State
from qtest.triage.incidents.signature import all_known

REACH = 50
"""A test that is absent or skipped in so many runs in a row is taken to be gone."""


class Breakage(Struct, frozen=True):
    """``first``, ``last`` and ``ended`` are positions in the timeline."""

    first: int
    last: int
    signature: str
    error: str
    """The signature with the numbers of the last failure, where the history holds them."""
    last_good: str | None
    """The last commit on which it did not fail this way, if the history reaches back that far."""
    ended: int | None
    """The next run of the test, if there is one."""


def breakages(timeline: Timeline, test: str) -> list[Breakage]:
    """Oldest first. Runs without the test neither end a breakage nor prove that it had not begun."""
    sightings = {position: timeline.sighting(position, test) for position in timeline.troubled.get(test, ())}
    failures = {position: seen for position, seen in sightings.items() if seen.state is State.FAILED}
    found = []
    last = -1
    for first, seen in failures.items():
        if first <= last:
            continue
        last, ended = first, _neighbour(timeline, test, first, 1)
        while ended is not None and ended in failures and _alike(failures[ended], seen):
            last, ended = ended, _neighbour(timeline, test, ended, 1)
        before = _neighbour(timeline, test, first, -1)
        last_good = None if before is None else timeline.runs[before].commit
        latest = failures[last].tries[-1][0] if failures[last].tries else failures[last].signatures[0]
        found.append(Breakage(first, last, latest.text, latest.measured or latest.text, last_good, ended))
    return found


def _alike(one: Sighting, other: Sighting) -> bool:
    return one.signatures == other.signatures or all_known(one.signatures, other.signatures)


def _neighbour(timeline: Timeline, test: str, position: int, step: int) -> int | None:
    """The nearest run in that direction in which the test ran."""
    for other in range(position + step, position + step * (REACH + 1), step):
        if not 0 <= other < len(timeline.runs):
            break
        if timeline.sighting(other, test).state not in (State.ABSENT, State.SKIPPED):
            return other
    return None
