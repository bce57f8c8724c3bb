"""Proposes, from trunk's history, which tests to quarantine and which to release."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from itertools import islice, takewhile

from msgspec import Struct

from qtest.triage.assess.quarantine import Entry
from qtest.triage.history.history import RECENT_RUNS, History
from qtest.triage.history.summary import JOB
from qtest.triage.history.timeline import Timeline
from qtest.triage.incidents.evidence import Sighting, State
from qtest.triage.incidents.volatile import normalise
from qtest.triage.wording import count

TERM = timedelta(days=30)


class Release(Struct, frozen=True):
    entry: Entry
    reason: str


def _clean_runs(timeline: Timeline, entry: Entry, enough: int) -> int:
    """In how many runs, up to ``enough``, the test has run since it last failed as the entry says."""
    since = takewhile(
        lambda seen: not any(map(entry.covers, seen.signatures)), timeline.backwards(entry.test)
    )
    ran = (seen for seen in since if seen.state not in (State.ABSENT, State.SKIPPED))
    return len(list(islice(ran, enough)))


def _with_steady_numbers(text: str, flakes: Sequence[Sighting]) -> str:
    """The line as it was printed, if its numbers never varied. Otherwise blanks stand for them."""
    lines = {
        each.measured for seen in flakes for errors in seen.tries for each in errors if each.text == text
    }
    line = lines.pop() if len(lines) == 1 else None
    return line if line and normalise(line) == text else text


def additions(
    history: History, entries: Sequence[Entry], today: date, flakes: int, clean: int
) -> Iterator[Entry]:
    """Tests that flaked one way in ``flakes`` runs, and have not had ``clean`` runs since."""
    for config in history.configs():
        timeline = history.timeline(config)
        live = [entry for entry in entries if entry.applies_to(config) and entry.expires >= today]
        seen = {test: timeline.flakes(test) for test in sorted(timeline.troubled) if test != JOB}
        runs = timeline.count_runs([test for test in seen if len(seen[test]) >= flakes])
        for test in runs:
            quarantined = [entry for entry in live if entry.test == test]
            ways = Counter(
                text
                for flake in seen[test]
                for text in {s.text for s in flake.signatures if not any(e.covers(s) for e in quarantined)}
            )
            for text, times in sorted(ways.items()):
                reason = f"flaked in {times:,} of {count(runs[test], 'trunk run')}"
                entry = Entry(test, config, _with_steady_numbers(text, seen[test]), reason, today + TERM)
                if text and times >= flakes and _clean_runs(timeline, entry, clean) < clean:
                    yield entry


def releases(history: History, entries: Sequence[Entry], today: date, clean: int) -> Iterator[Release]:
    """Entries that have expired, match no test, or whose test has had ``clean`` runs without that error."""
    timelines = [history.timeline(config) for config in history.configs()]
    for entry in entries:
        present = [
            timeline
            for timeline in timelines
            if entry.applies_to(timeline.config)
            and any(
                seen.state is not State.ABSENT for seen in islice(timeline.backwards(entry.test), RECENT_RUNS)
            )
        ]
        if entry.expires < today:
            yield Release(entry, f"expired on {entry.expires}")
        elif not present:
            yield Release(entry, "matches no test of the recent trunk runs")
        elif all(_clean_runs(timeline, entry, clean) >= clean for timeline in present):
            yield Release(entry, f"has not failed this way in its last {count(clean, 'run')}")
