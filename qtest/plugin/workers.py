"""In xdist's controller: chooses the workers, instructs them, and reports how each one ends."""

import os
import sys
from collections.abc import Callable
from threading import Thread
from typing import Any

import msgspec
import pytest

from qtest.runner.instructions import Instructions
from qtest.runner.journal import Emit
from triage.readers.journal import events


def choose_workers(config: pytest.Config, instructions: Instructions) -> None:
    """Must come before xdist reads its options."""
    option = config.option
    if not hasattr(option, "numprocesses"):
        return
    if instructions.selection.worker:
        option.numprocesses, option.tx, option.dist = None, [instructions.selection.worker], "load"
    elif instructions.default_workers > 1 and option.numprocesses is None and not option.tx:
        option.numprocesses = instructions.default_workers
        option.dist = "worksteal" if option.dist == "no" else option.dist
    # The other modes hand a crashed test out again and again. The supervisor resumes those instead.
    option.maxworkerrestart = str(sys.maxsize if option.dist in ("no", "load", "worksteal") else 0)


def worker_spec(spec: Any) -> str:
    """The spec as the user gave it, without what xdist added for this one worker."""
    return "//".join(part for part in str(spec).split("//") if not part.startswith(("execmodel=", "id=")))


class Workers:
    def __init__(
        self,
        instructions: Instructions,
        emit: Emit,
        append: Callable[[bytes], None],
    ) -> None:
        self._instructions = instructions
        self._emit = emit
        self._append = append
        self._watchers: list[Thread] = []
        self._remote: dict[str, Any] = {}
        """Per remote process: the channel that carries its journal lines."""

    def pytest_xdist_setupnodes(self) -> None:
        # Workers that each start a thread per core only get in each other's way.
        os.environ.setdefault("OMP_NUM_THREADS", "1")

    def pytest_configure_node(self, node: Any) -> None:
        gateway, process = node.gateway, self._process(node)
        is_first = not self._watchers and not self._remote
        channel = pid = None
        if gateway.spec.popen and not gateway.spec.via:
            # xdist sees only that a pipe has closed: not why, and not at all while a child holds it open.
            child = gateway._io.popen
            pid = child.pid
            self._watchers.append(Thread(target=self._watch, args=(process, child), daemon=True))
        else:
            channel = self._remote[process] = gateway.newchannel()
            channel.setcallback(self._append)
        self._emit(events.Joined(process, pid, worker_spec(gateway.spec)))
        if pid:
            self._watchers[-1].start()
        node.workerinput["qtest"] = (msgspec.json.encode(self._instructions), process, is_first, channel)

    def _process(self, node: Any) -> str:
        return f"{self._instructions.session}.{node.gateway.id}"

    def _watch(self, process: str, child: Any) -> None:
        self._emit(events.Exited(process, child.wait()))

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error and self._process(node) in self._remote:
            self._emit(events.Exited(self._process(node), None))

    def pytest_unconfigure(self) -> None:
        for watcher in self._watchers:
            watcher.join(timeout=1)
