"""The geometry of a plot of accuracy by layer, in shares of its height."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from qtest.checking.result import Result

_CEILING_DB = 80
"""A layer above this costs nothing that matters, and would only flatten the others."""
_TICK_DB = 10


@dataclass(frozen=True)
class Point:
    """`height` is in per cent from the bottom."""

    label: str
    sqnr: float
    height: float
    tone: str = ""


@dataclass(frozen=True)
class Plot:
    """`layers` are in the order in which they run. `whole` is the model's own SQNR."""

    layers: Sequence[Point]
    ticks: Sequence[Point]
    whole: Point | None


def plot(result: Result) -> Plot:
    levels = [each.sqnr for each in result.layers] + ([] if result.sqnr is None else [result.sqnr])
    low = _TICK_DB * math.floor(max(min(0, *levels), -_CEILING_DB) / _TICK_DB)
    high = _TICK_DB * max(1, math.ceil(min(max(levels), _CEILING_DB) / _TICK_DB))

    def point(label: str, sqnr: float, tone: str = "") -> Point:
        return Point(label, sqnr, round(100 * (min(max(sqnr, low), high) - low) / (high - low), 1), tone)

    faulty = {finding.layer for finding in result.findings}
    layers = [
        point(each.layer, each.sqnr, "failed" if each.layer in faulty else "warning" if each.cause else "")
        for each in sorted(result.layers, key=lambda each: each.position)
    ]
    ticks = [point(str(level), level) for level in range(low, high + 1, _TICK_DB)]
    return Plot(layers, ticks, None if result.sqnr is None else point("whole model", result.sqnr))
