"""Whether the numbers of one error agree with those that trunk shows for it. Pure.

A number that is steady on trunk must be the same here, and one that varies there must be near.
"""

import math
import re
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import chain, pairwise

from msgspec import Struct

from qtest.triage.model.report import Numbers

ROUNDING = 1e-4
"""The relative difference up to which two fractions are one number. Whole numbers have to be equal."""
ENOUGH_TRIES = 3
"""This many show where a varying number lies."""
FAR = 3
"""How many times further than near a number must lie to differ by a single try."""
_WIDE = 5
"""Numbers that vary by more than this factor, as relative errors do, are compared by their logarithms."""

_VALUE = re.compile(r"([-+]?[\d.]+(?:[eE][-+]?\d+)?)(?: (\w+))?")

Samples = Sequence[str]
"""One number as each try printed it. What is no number is compared as text."""


class Agreement(IntEnum):
    SAME = 0
    UNDECIDED = 1
    DIFFERENT = 2


class NumberCheck(Struct, frozen=True):
    agreement: Agreement = Agreement.SAME
    numbers: tuple[Numbers, ...] = ()
    """Those that are not equal, the ones that decided first."""


def worst(checks: Sequence[NumberCheck]) -> NumberCheck:
    ordered = sorted(checks, key=lambda each: -each.agreement)
    numbers = dict.fromkeys(number for each in ordered for number in each.numbers)
    return NumberCheck(ordered[0].agreement, tuple(numbers)) if ordered else NumberCheck()


def compare_lists(
    here: Sequence[Sequence[str]], there: Sequence[Sequence[str]], runs: Sequence[Sequence[Sequence[str]]]
) -> NumberCheck:
    """Each try gives a list of numbers. ``there`` are the tries to agree with, and ``runs`` all that trunk
    shows, oldest first. Lists of unequal length are compared by their length and their extremes.
    """
    if set(here) <= set(there):
        return NumberCheck()
    if len(set(map(len, chain(here, there, *runs)))) > 1:
        here, there = [*map(_outline, here)], [*map(_outline, there)]
        runs = [[*map(_outline, run)] for run in runs]
    positions = range(len(here[0]))
    on_trunk = [[[each[at] for each in run] for run in runs] for at in positions]
    # Among many numbers that vary, some will stray further.
    slack = math.sqrt(max(sum(map(_varies, on_trunk)), 1))
    return worst(
        [_compare([t[at] for t in here], [t[at] for t in there], on_trunk[at], slack) for at in positions]
    )


def equal(one: str, other: str) -> bool:
    """Rounding noise aside."""
    a, b = _amount(one), _amount(other)
    if one == other or a is None or b is None:
        return one == other
    is_fraction = not (a.is_integer() and b.is_integer()) or "e" in (one + other).lower()
    return math.isclose(a, b, rel_tol=ROUNDING) if is_fraction else a == b and abs(a) < 2**53


@lru_cache(maxsize=4096)
def _amount(value: str) -> float | None:
    found = _VALUE.fullmatch(value)
    if not found or found[1].count(".") > 1:
        return None
    scale = 1000.0 ** ("KMGT".find((found[2] or "-")[0].upper()) + 1)
    return amount if math.isfinite(amount := float(found[1]) * scale) else None


def _amounts(samples: Samples) -> list[float]:
    return [amount for amount in map(_amount, samples) if amount is not None]


def _by_amount(samples: Samples) -> list[str]:
    return sorted(samples, key=lambda value: _amount(value) or 0.0)


def _outline(values: Sequence[str]) -> tuple[str, ...]:
    ordered = _by_amount(values) or ["none"]
    return ordered[0], ordered[-1], str(len(values))


def _span(samples: Samples) -> str:
    ordered = _by_amount(samples)
    return ordered[0] if equal(ordered[0], ordered[-1]) else f"{ordered[0]} to {ordered[-1]}"


def _compare(here: Samples, there: Samples, runs: Sequence[Samples], slack: float) -> NumberCheck:
    if all(any(equal(ours, theirs) for theirs in there) for ours in here):
        return NumberCheck()
    shown = there
    if _varies(runs):
        shown = _same_level(there, runs)
        agreement = _near(here, shown, slack)
    elif _is_steady(there) or _is_steady([*chain(*runs)][-2:]) or _is_steady(here):
        agreement = Agreement.DIFFERENT
    else:
        agreement = _near_single(here, there)
    return NumberCheck(agreement, (Numbers(_span(here), _span(shown)),))


def _differ(samples: Samples) -> bool:
    return not all(equal(samples[0], each) for each in samples)


def _is_steady(samples: Samples) -> bool:
    return len(samples) > 1 and not _differ(samples)


def _varies(runs: Sequence[Samples]) -> bool:
    """By chance, that is. A number that one commit moved to another level is steady on that level."""
    if len(set(chain(*runs))) < 2:
        return False
    if any(map(_differ, runs)):
        return True
    values = [run[0] for run in runs]
    moves = [at for at, (before, after) in enumerate(pairwise(values), 1) if not equal(before, after)]
    returns = any(equal(values[at], earlier) for at in moves for earlier in values[:at])
    needed = 2 if any(map(_is_steady, runs)) else 1
    return returns or (len(moves) >= needed and 2 * len(moves) > len(values) - 1)


def _same_level(there: Samples, runs: Sequence[Samples]) -> Samples:
    """All of trunk's tries, but for runs that ``there`` shows to lie on another level."""
    if len(there) >= ENOUGH_TRIES and _differ(there):
        own = set(there)
        runs = [run for run in runs if own & set(run) or min(_distances(run, there), default=0) <= FAR]
    return [*chain(*runs)] or there


def _distances(samples: Samples, known: Samples) -> list[float]:
    """How far each sample lies outside the known range, where 1 is still near. Few tries allow more."""
    amounts, asked = _amounts(known), _amounts(samples)
    if len(set(amounts)) < 2:
        return []
    if min(amounts + asked) > 0 and max(amounts) > _WIDE * min(amounts):
        amounts, asked = [*map(math.log, amounts)], [*map(math.log, asked)]
    low, high = min(amounts), max(amounts)
    near = (high - low) * max(1, 6 / len(amounts))
    return [max(low - each, each - high, 0) / near for each in asked]


def _near(here: Samples, trunk: Samples, slack: float) -> Agreement:
    ours, theirs = _amounts(here), _amounts(trunk)
    distances = [each / slack for each in _distances(here, trunk)]
    if not distances:
        return Agreement.SAME  # Text that varies on trunk tells nothing.
    if max(distances) > FAR or (len(ours) >= ENOUGH_TRIES and min(distances) > 1):
        return Agreement.DIFFERENT
    # A wide range from a few tries must not make everything near.
    margin = max(map(abs, theirs)) / 4 * slack**2
    if max(distances) <= 1 and min(theirs) - margin <= min(ours) and max(ours) <= max(theirs) + margin:
        return Agreement.SAME
    overlaps = min(ours) <= max(theirs) and min(theirs) <= max(ours)
    return Agreement.SAME if overlaps and len(ours) >= ENOUGH_TRIES else Agreement.UNDECIDED


def _near_single(here: Samples, there: Samples) -> Agreement:
    """Trunk shows the number once, so only this run's tries can tell how it varies."""
    distances = _distances(there, here)
    if len(here) < ENOUGH_TRIES or not distances:
        return Agreement.UNDECIDED
    if distances[0] > FAR:
        return Agreement.DIFFERENT
    (theirs, *_), ours = _amounts(there), _amounts(here)
    is_close = distances[0] <= 1 and all(math.isclose(each, theirs, rel_tol=0.25) for each in ours)
    return Agreement.SAME if is_close else Agreement.UNDECIDED
