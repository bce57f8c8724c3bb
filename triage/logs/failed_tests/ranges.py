"""A set of line numbers that is given as ranges."""

from bisect import bisect_left, bisect_right

_MAX_RANGES = 100_000


class Ranges:
    """It forgets ranges past the limit. Their lines then count as further failures."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []

    def add(self, start: int, end: int) -> None:
        touched = slice(bisect_left(self._ends, start - 1), bisect_right(self._starts, end + 1))
        if touched.start < touched.stop or len(self._starts) < _MAX_RANGES:
            self._starts[touched] = [min([start, *self._starts[touched]])]
            self._ends[touched] = [max([end, *self._ends[touched]])]

    def __contains__(self, number: int) -> bool:
        position = bisect_right(self._starts, number) - 1
        return position >= 0 and number <= self._ends[position]
