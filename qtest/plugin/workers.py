"""In xdist's controller: chooses the workers, instructs them, and reports how each one ends."""

import os
import sys
from collections.abc import Callable, Iterator
from threading import Thread
from typing import Any

import msgspec
import pytest

from qtest.plugin.pytest_internals import local_process
from qtest.protocol.instructions import Assignment, Instructions
from qtest.protocol.journal import Emit
from qtest.triage.formats import events
from qtest.triage.text import clean_id

EXIT_SECONDS = 5.0
_SAFE_MODES = ("no", "load", "worksteal")
"""The others hand a crashed test out again and again, so there the session ends and is resumed."""


def choose_workers(config: pytest.Config, instructions: Instructions) -> None:
    """Must come before xdist reads its options."""
    option = config.option
    if not hasattr(option, "numprocesses"):
        return
    if worker := instructions.selection.worker:
        spec = next((spec for spec in given_specs(config) if worker_name(spec) == worker), worker)
        # Plugins such as pytest-retry prepare for workers only if -n asks for them.
        option.numprocesses, option.tx, option.dist = 1 if spec == "popen" else None, [spec], "load"
    elif instructions.default_workers > 1 and option.numprocesses is None and not option.tx:
        option.numprocesses = instructions.default_workers
        option.dist = "worksteal" if option.dist == "no" else option.dist
    elif option.tx and option.dist == "no":
        option.dist = "load"  # xdist would ignore the hosts, and pass tests that never ran on them.
    # xdist does not count crashes towards --maxfail. The supervisor does, between sessions.
    # A lone worker may be alone because no other would collect the same ids, so none replaces it.
    restarts = option.dist in _SAFE_MODES and not option.maxfail and not worker
    option.maxworkerrestart = str(sys.maxsize if restarts else 0)


def given_specs(config: pytest.Config) -> Iterator[str]:
    """Those of ``--tx``, without a count such as ``2*``."""
    for spec in config.option.tx:
        count, _, rest = spec.partition("*")
        yield rest if count.isdigit() else spec


def worker_name(spec: object) -> str:
    """The spec without secrets, and without what xdist adds for each worker."""
    parts = (part for part in str(spec).split("//") if not part.startswith(("execmodel=", "id=")))
    return "//".join(map(clean_id, parts))


class Workers:
    def __init__(self, instructions: Instructions, emit: Emit, append: Callable[[bytes], None]) -> None:
        self._instructions = instructions
        self._emit = emit
        self._append = append
        self._nodes: list[Any] = []
        self._watchers: dict[Any, Thread] = {}
        """Per local node: the thread that waits for its process."""

    def pytest_xdist_setupnodes(self) -> None:
        # Workers that each start a thread per core only get in each other's way.
        os.environ.setdefault("OMP_NUM_THREADS", "1")

    def pytest_configure_node(self, node: Any) -> None:
        gateway, process = node.gateway, self._process(node)
        child = local_process(node)
        self._emit(events.Joined(process, child.pid if child else None, worker_name(gateway.spec)))
        channel = None
        if child:
            # xdist sees only that a pipe has closed: not why, and not at all while a fork holds it open.
            self._watchers[node] = Thread(target=self._watch, args=(process, child), daemon=True)
            self._watchers[node].start()
        else:
            channel = gateway.newchannel()  # It carries the remote worker's journal lines.
            channel.setcallback(self._append)
        assignment = Assignment(self._instructions, process, is_first=not self._nodes)
        node.workerinput["qtest"] = (msgspec.json.encode(assignment), channel)
        self._nodes.append(node)

    def _process(self, node: Any) -> str:
        return f"{self._instructions.session}.{node.gateway.id}"

    def _watch(self, process: str, child: Any) -> None:
        self._emit(events.Exited(process, child.wait()))

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        """The death must be in the journal before anything that xdist does about it."""
        if not error:
            return
        if node in self._watchers:
            self._watchers[node].join(EXIT_SECONDS)
        else:
            self._emit(events.Exited(self._process(node), None))
        if node.config.option.dist not in _SAFE_MODES:
            for other in self._nodes:
                other.shutdown()

    def pytest_unconfigure(self) -> None:
        for watcher in self._watchers.values():
            watcher.join(EXIT_SECONDS)
