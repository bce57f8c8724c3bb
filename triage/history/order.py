"""Keeps the runs that name no time in the order in which they were recorded.

A run's own file depends on nothing but the run, so that two clones never write it differently. Its place
stands in the name of an empty file: a time just after that of the latest run before it.
"""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from qtest.triage.history.files import RUNS
from qtest.triage.history.store import Store

ORDER = "order"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICK = timedelta(microseconds=1)
_MARK = re.compile(rf"{ORDER}/(\d{{1,17}})-(.+)")


def mark(run_file: str, after: Iterable[datetime]) -> str:
    """The name of the file that places a run after the given times."""
    ticks = (max([_EPOCH, *after]) - _EPOCH) // _TICK + 1
    return f"{ORDER}/{ticks}-{run_file.removeprefix(f'{RUNS}/')}"


def _marks(store: Store) -> list[tuple[datetime, str, str]]:
    return list(filter(None, map(_read_mark, store.names(ORDER))))


@lru_cache(maxsize=2**14)  # Each of many runs that are recorded at once asks for them all.
def _read_mark(name: str) -> tuple[datetime, str, str] | None:
    """Its time, its run's file and its own."""
    found = _MARK.fullmatch(name)
    return (_EPOCH + int(found[1]) * _TICK, f"{RUNS}/{found[2]}", name) if found else None


def places(store: Store) -> dict[str, datetime]:
    """By the run's file. Where two clones have each placed a run, the earlier place holds."""
    return {run_file: time for time, run_file, _ in sorted(_marks(store), reverse=True)}


def unused_marks(store: Store) -> list[str]:
    runs = set(store.names(RUNS))
    return [name for _, run_file, name in _marks(store) if run_file not in runs]
