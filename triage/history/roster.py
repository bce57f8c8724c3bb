"""Sets of test ids, stored so that runs share whatever they have in common.

The sorted ids are cut into pages where an id's own hash says so. A commit that adds a test thus
adds one page, and asking a thousand runs about one test reads a handful of pages.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from zlib import crc32

from msgspec import Struct

from qtest.triage.history.files import Digest, NewObjects, Objects

_MEAN_PAGE = 512


class Contents(Struct, frozen=True):
    """The first id of each page, and the page."""

    firsts: tuple[str, ...] = ()
    pages: tuple[Digest, ...] = ()


def add_roster(tests: Sequence[str], objects: NewObjects) -> str:
    """Store sorted ids and return the roster's digest."""
    starts = [index for index, test in enumerate(tests) if not index or not crc32(test.encode()) % _MEAN_PAGE]
    pages = [objects.add(tests[start:end]) for start, end in pairwise([*starts, len(tests)])]
    return objects.add(Contents(tuple(tests[start] for start in starts), tuple(pages)))


class Rosters:
    """Questions about stored rosters."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def tests(self, roster: str) -> list[str]:
        return [test for page in self._objects.load(self.pages([roster]), list[str]) for test in page]

    def pages(self, rosters: Iterable[str]) -> list[str]:
        return [page for contents in self._objects.load(rosters, Contents) for page in contents.pages]

    def holds(self, roster: str, test: str) -> bool:
        (contents,) = self._objects.load([roster], Contents)
        if not (after := bisect_right(contents.firsts, test)):
            return False
        (ids,) = self._objects.load([contents.pages[after - 1]], list[str])
        return bool(ids) and ids[bisect_right(ids, test) - 1] == test

    def count_holding(self, rosters: Mapping[str, int], tests: Iterable[str]) -> Counter[str]:
        """Per test, the summed weights of the rosters that hold it."""
        wanted = sorted(tests)
        weights: Counter[str] = Counter()
        for contents, weight in zip(self._objects.load(rosters, Contents), rosters.values(), strict=True):
            if len(wanted) < len(contents.pages):
                indexes = {bisect_right(contents.firsts, test) - 1 for test in wanted} - {-1}
                pages: Iterable[str] = (contents.pages[index] for index in indexes)
            else:
                pages = contents.pages
            for page in pages:
                weights[page] += weight
        counts: Counter[str] = Counter()
        for ids, weight in zip(self._objects.load(weights, list[str]), weights.values(), strict=True):
            if ids:
                for test in wanted[bisect_left(wanted, ids[0]) : bisect_right(wanted, ids[-1])]:
                    if ids[bisect_left(ids, test)] == test:
                        counts[test] += weight
        return counts
