"""Whether a test fails the same way as it does elsewhere: in the same shapes, with numbers that agree."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from qtest.triage.assess.numbers import Agreement, NumberCheck, compare_lists, equal, worst
from qtest.triage.assess.quarantine import Entry
from qtest.triage.incidents.evidence import Sighting
from qtest.triage.incidents.signature import Signature
from qtest.triage.incidents.volatile import BLANK
from qtest.triage.model.report import Numbers

NOT_STORED = "not stored"
"""Stands for the numbers of a trunk run that has none on record."""

Tries = Sequence[Sequence[Signature]]
"""The errors of each failed try."""


def _each_error(tries: Tries) -> Iterator[tuple[int, list[Signature]]]:
    """One error through all tries. Where a try has several of one shape, its position tells them apart."""
    samples: dict[tuple[Signature, int], list[Signature]] = defaultdict(list)
    for errors in tries:
        seen: Counter[Signature] = Counter()
        for error in errors:
            if error.measured is not None:
                samples[error.shape, seen[error.shape]].append(error)
                seen[error.shape] += 1
    return ((position, errors) for (_, position), errors in samples.items())


class _Run:
    """The errors of one trunk run."""

    def __init__(self, seen: Sighting) -> None:
        self._tries = seen.tries or (seen.signatures,)

    @cached_property
    def _by_shape(self) -> dict[Signature, list[list[Signature]]]:
        """The errors of that shape in each try that has any."""
        index: dict[Signature, dict[int, list[Signature]]] = defaultdict(lambda: defaultdict(list))
        for number, errors in enumerate(self._tries):
            for error in errors:
                index[error.shape][number].append(error)
        return {shape: list(tries.values()) for shape, tries in index.items()}

    def samples(self, ours: Signature, position: int) -> list[Signature]:
        """Its tries' counterparts of one of our errors."""
        tries = self._by_shape.get(ours.shape) or [
            errors for shape, tries in self._by_shape.items() if ours.matches(shape) for errors in tries
        ]
        return [ours if ours in errors else errors[min(position, len(errors) - 1)] for errors in tries]


def _with_numbers(samples: Sequence[Signature]) -> list[Signature]:
    return [each for each in samples if each.measured is not None]


def _compare_error(here: list[Signature], there: list[Signature], runs: list[list[Signature]]) -> NumberCheck:
    if not (there := _with_numbers(there)):
        values = [*here[-1].values, *here[-1].further]
        return _lacking(values[0], NOT_STORED) if values else NumberCheck()
    runs = [stored for run in runs if (stored := _with_numbers(run))]

    def compare(part: Callable[[Signature], tuple[str, ...]]) -> NumberCheck:
        return compare_lists([*map(part, here)], [*map(part, there)], [[*map(part, run)] for run in runs])

    first_line = compare(lambda each: each.values)
    ours, theirs = here[-1], there[-1]
    if ours.is_bare != theirs.is_bare:
        if not (ours.further or theirs.further) or ours.further == theirs.further:
            return first_line
        sides = (", ".join(each.further[:3]) or "not shown" for each in (ours, theirs))
        return worst([first_line, _lacking(*sides)])
    rest = compare(lambda each: (f"#{each.rest}",))
    return worst([first_line, compare(lambda each: each.further), NumberCheck(rest.agreement)])


def _lacking(here: str, there: str) -> NumberCheck:
    return NumberCheck(Agreement.UNDECIDED, (Numbers(here, there),))


def with_trunk(tries: Tries, targets: Sequence[Sighting], runs: Sequence[Sighting]) -> NumberCheck:
    """Compares the numbers of those errors whose shape ``targets`` have. ``runs`` show how they vary."""
    indexed = {seen: _Run(seen) for seen in (*targets, *runs)}
    checks = []
    for position, here in _each_error(tries):
        samples = {seen: run.samples(here[-1], position) for seen, run in indexed.items()}
        if there := [each for seen in targets for each in samples[seen]]:
            checks.append(_compare_error(here, there, [samples[seen] for seen in runs]))
    return worst(checks)


def with_entries(tries: Tries, entries: Sequence[Entry], runs: Sequence[Sighting]) -> NumberCheck:
    """Compares each error with the entry that fits it best. ``runs`` show how its numbers vary."""
    indexed = list(map(_Run, runs))
    checks = []
    for position, here in _each_error(tries):
        samples = (_with_numbers(run.samples(here[-1], position)) for run in indexed)
        on_trunk = [[each.values for each in run] for run in samples if run]
        each_entry = (
            _with_entry([each.values for each in here], entry, on_trunk)
            for entry in entries
            if entry.covers(here[-1])
        )
        checks.append(min(each_entry, key=lambda each: each.agreement))
    return worst(checks)


def _with_entry(here: list[tuple[str, ...]], entry: Entry, runs: list[list[tuple[str, ...]]]) -> NumberCheck:
    named = entry.error.values
    if BLANK not in entry.signature and named:
        return compare_lists(here, [named], runs)
    # Beside blanks, the numbers that the entry does name must occur in their order.
    for values in here:
        remaining = iter(values)
        if not all(any(equal(each, value) for value in remaining) for each in named):
            return NumberCheck(Agreement.DIFFERENT, (Numbers(", ".join(values), ", ".join(named)),))
    return NumberCheck()
