"""Divides tests among shards so that the busiest one is likely to end early.

Files are cut into as few pieces as their setup cost and their uncertainty call for, the pieces are dealt
out largest first, and then single tests move from the busiest shard for as long as that helps. A shard's
weight includes a margin for error, so one with a few long or unmeasured tests is given less.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil, sqrt

from qtest.runner.planning.estimates import Estimate, FileEstimate

MARGIN = 1.2
"""In standard deviations."""
MOVES_PER_SHARD = 20


@dataclass(frozen=True)
class Grain:
    """How finely a file is cut."""

    pieces_per_shard: int
    """No piece needs to be smaller than a shard's share divided by this."""
    setup_share: float
    """What repeated setup may add to the file's time, for the sake of smaller pieces."""


MEASURED = Grain(16, 0.04)
UNMEASURED = Grain(64, 0.5)
"""A new file may be many times slower than guessed, which hurts least if all shards have some of it."""


@dataclass
class Load:
    """The tests of one shard, by file."""

    tests: dict[str, list[Estimate]] = field(default_factory=dict)
    seconds: float = 0.0
    variance: float = 0.0

    @property
    def weight(self) -> float:
        return _weight(self.seconds, self.variance)

    def put(self, file: FileEstimate, tests: list[Estimate]) -> None:
        """Make these the tests that it has of the file."""
        old_seconds, old_variance = _cost(file, self.tests.pop(file.name, []))
        seconds, variance = _cost(file, tests)
        self.seconds += seconds - old_seconds
        self.variance += variance - old_variance
        if tests:
            self.tests[file.name] = tests

    def of(self, file: FileEstimate) -> list[Estimate]:
        return self.tests.get(file.name, [])

    def ids(self) -> tuple[str, ...]:
        return tuple(sorted(estimate.test for tests in self.tests.values() for estimate in tests))


def _weight(seconds: float, variance: float) -> float:
    return seconds + MARGIN * sqrt(max(variance, 0.0))


def _cost(file: FileEstimate, tests: Sequence[Estimate]) -> tuple[float, float]:
    """Seconds and their variance."""
    setup = file.setup if tests else 0.0
    return setup + sum(test.seconds for test in tests), sum(test.variance for test in tests)


def balance(files: Sequence[FileEstimate], count: int) -> list[Load]:
    share = sum(_cost(file, file.tests)[0] for file in files) / count
    pieces = [(file, piece) for file in files for piece in _cut(file, share, count)]
    shards = [Load() for _ in range(count)]
    lightest = [(0.0, index) for index in range(count)]
    for file, piece in sorted(pieces, key=lambda each: _turn(each[0], each[1], share)):
        index = lightest[0][1]
        shards[index].put(file, shards[index].of(file) + piece)
        heapq.heapreplace(lightest, (shards[index].weight, index))
    _even_out(shards, {file.name: file for file in files})
    return shards


def _turn(file: FileEstimate, piece: list[Estimate], share: float) -> tuple[int, float]:
    """First what fills half a shard, then each unmeasured file in a round of its own, then the rest."""
    weight = _weight(*_cost(file, piece))
    if not file.measured:
        return 1, 0.0
    return 0 if weight >= share / 2 else 2, -weight


def _piece_count(file: FileEstimate, share: float) -> int:
    seconds = sum(test.seconds for test in file.tests)
    grain = MEASURED if file.measured else UNMEASURED
    wanted = ceil(seconds / share * grain.pieces_per_shard)
    if not file.setup:
        return wanted
    affordable = 1 + int(seconds * grain.setup_share / file.setup)
    needed = ceil(seconds / max(share - file.setup, share / 4))
    return max(min(wanted, affordable), needed)


def _cut(file: FileEstimate, share: float, count: int) -> list[list[Estimate]]:
    """Pieces of about equal weight."""
    pieces: list[list[Estimate]] = [[] for _ in range(min(_piece_count(file, share), count, len(file.tests)))]
    lightest = [(0.0, index) for index in range(len(pieces))]
    weighed = [(_weight(test.seconds, test.variance), test) for test in file.tests]
    for weight, test in sorted(weighed, key=lambda pair: -pair[0]):
        total, index = lightest[0]
        pieces[index].append(test)
        heapq.heapreplace(lightest, (total + weight, index))
    return pieces


def _even_out(shards: list[Load], files: dict[str, FileEstimate]) -> None:
    movable = list(shards)
    for _ in range(MOVES_PER_SHARD * len(shards)):
        if len(movable) < 2:
            return
        movable.sort(key=lambda shard: shard.weight)
        busy, idle = movable[-1], movable[0]
        candidates = (files[name] for name in busy.tests if files[name].measured)
        cheapest_first = sorted(candidates, key=lambda file: _entry_fee(file, idle))
        if not any(_move_some(file, busy, idle) for file in cheapest_first):
            movable.pop()


def _entry_fee(file: FileEstimate, shard: Load) -> float:
    return 0.0 if shard.of(file) else file.setup


def _move_some(file: FileEstimate, busy: Load, idle: Load) -> bool:
    """Move tests of the file, if that gains more than it costs in setup."""
    before, fee = busy.weight, _entry_fee(file, idle)
    room = (before - idle.weight - fee) / 2
    if room < max(before / 1000, fee):
        return False
    had, has = busy.of(file), idle.of(file)
    moved, kept = _take(had, room)
    busy.put(file, kept)
    idle.put(file, has + moved)
    if moved and idle.weight < before:
        return True
    busy.put(file, had)
    idle.put(file, has)
    return False


def _take(tests: list[Estimate], seconds: float) -> tuple[list[Estimate], list[Estimate]]:
    """Those that fit into ``seconds``, largest first, and the rest."""
    taken: list[Estimate] = []
    rest: list[Estimate] = []
    for test in sorted(tests, key=lambda test: -test.seconds):
        if test.seconds <= seconds:
            seconds -= test.seconds
            taken.append(test)
        else:
            rest.append(test)
    return taken, rest
