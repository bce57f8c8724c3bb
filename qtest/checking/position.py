"""Where in the model a child process is, kept in memory that its parent can read after a crash."""

import json
import mmap
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from qtest.defects.isolation import PATIENCE_SECONDS
from qtest.graph.calls import Call

_LONGEST_NAME = 500


class Place(NamedTuple):
    """`operator` has its overload. If the child is not `inside` the call, it has got past it."""

    layer: str
    operator: str
    inside: bool


class Position:
    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 32 * _LONGEST_NAME)

    @contextmanager
    def inside(self, call: Call) -> Iterator[None]:
        """A kernel that hangs ends the process, which the parent then takes for a crash."""
        self._write(call, inside=True)
        signal.alarm(PATIENCE_SECONDS)
        try:
            yield
        finally:
            signal.alarm(0)
            self._write(call, inside=False)

    def last(self) -> Place | None:
        """None before the first call."""
        text = self._memory[:].partition(b"\0")[0]
        return Place(*json.loads(text)) if text else None

    def _write(self, call: Call, inside: bool) -> None:
        text = json.dumps([call.layer[:_LONGEST_NAME], call.name[:_LONGEST_NAME], inside]).encode() + b"\0"
        self._memory[: len(text)] = text
