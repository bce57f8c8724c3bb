"""A set of line numbers that is given as ranges, roughly in order."""

from bisect import bisect_right

_MAX_RANGES = 100_000


class Ranges:
    """It may forget a range that comes late or past the limit. Its lines then count as further failures."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []

    def add(self, start: int, end: int) -> None:
        if self._ends and end < self._starts[-1] - 1:
            return
        while self._ends and start <= self._ends[-1] + 1:
            start, end = min(start, self._starts.pop()), max(end, self._ends.pop())
        if len(self._starts) < _MAX_RANGES:
            self._starts.append(start)
            self._ends.append(end)

    def __contains__(self, number: int) -> bool:
        position = bisect_right(self._starts, number) - 1
        return position >= 0 and number <= self._ends[position]
