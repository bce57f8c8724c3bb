"""Where in the model a child process is, kept in memory that its parent can read after a crash."""

import json
import mmap
import signal
from typing import Any, NamedTuple

from qtest.defects.isolation import PATIENCE_SECONDS, Crashed
from qtest.graph.calls import Call

_LONGEST_NAME = 500


class Place(NamedTuple):
    """`operator` has its overload. If the child is not `inside` the call, it has got past it."""

    layer: str
    operator: str
    inside: bool


def ending(crash: Crashed) -> str:
    return "hang" if str(crash) == signal.SIGALRM.name else str(crash)


class Position:
    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 32 * _LONGEST_NAME)

    def run(self, call: Call) -> Any:
        """A kernel that hangs ends the process, which the parent then takes for a crash."""
        self._write(call, inside=True)
        signal.alarm(PATIENCE_SECONDS)
        try:
            return call.run()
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
