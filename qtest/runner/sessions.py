"""Runs pytest sessions, one at a time, each in fresh processes."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic, sleep

import msgspec

from qtest.protocol.instructions import VARIABLE, Instructions, Selection
from qtest.protocol.journal import Emit, Journal
from qtest.runner.monitor import Ending, Monitor, Process
from qtest.runner.processes import Interrupt, guarded, send
from qtest.runner.remains import Remains

QUICKEST_POLL, SLOWEST_POLL = 0.01, 0.1
"""Between these, a fiftieth of the session's age: a short one ends promptly, a long one costs little."""
TEARDOWN_SECONDS = 5.0
"""How long an interrupted session gets to tear its fixtures down."""
NO_DEADLINE = float("inf")


def hash_seed() -> str:
    """The same for every worker, retry and shard, so that sets keep their order from one to the next."""
    return os.environ.get("PYTHONHASHSEED") or "0"


@dataclass
class Sessions:
    arguments: tuple[str, ...]
    log: Path
    scratch: Path
    timeout: float
    interrupt: Interrupt
    default_workers: int = 1
    shard_options: tuple[str, ...] = ()
    observer: Emit = lambda event: None
    processes: dict[str, Process] = field(default_factory=dict)
    """Those of every session so far."""
    _count: int = 0
    _log_start: int = 0

    def run(self, selection: Selection, journal: Journal, deadline: float = NO_DEADLINE) -> Ending:
        """Past the ``deadline``, the session is given up and the running tests get no result."""
        self._count += 1
        instructions = Instructions(
            str(self._count),
            str(journal.path),
            str(self.scratch),
            self.timeout,
            self.default_workers,
            selection,
        )
        instructions.write_errors.mkdir(exist_ok=True)
        command = self._command(selection)
        self._note(f"session {self._count}: {shlex.join(command)}")
        with closing(Remains(instructions)) as remains, self.log.open("ab") as log:
            self._log_start = log.tell()
            with guarded(command, self._environment(instructions), log) as pytest:
                monitor = Monitor(instructions, journal, remains, pytest.pid)
                self._watch(pytest, monitor, journal, remains, deadline)
            # A signal to stop may have reached pytest's processes as well.
            monitor.abandoned |= bool(self.interrupt.signal)
            self._follow(monitor, journal)
            journal.mend()
            _raise_write_errors(instructions)
            monitor.exited(instructions.session, pytest.returncode)
            self._follow(monitor, journal)
        self._note("")  # pytest's own writes to the log may have failed unseen.
        monitor.ending.status = pytest.returncode
        self.processes |= monitor.ending.processes
        return monitor.ending

    def last_words(self, lines: int = 12) -> str:
        """The end of what the last session printed."""
        with self.log.open("rb") as log:
            log.seek(max(self._log_start, self.log.stat().st_size - 8_000))
            return "\n".join(log.read().decode("utf-8", "replace").strip().splitlines()[-lines:])

    def _command(self, selection: Selection) -> list[str]:
        shard = self.shard_options if selection.tests is None else ()
        return [
            sys.executable,
            "-m",
            "pytest",
            "-pqtest",
            "-pqtest.plugin.supervised",
            *shard,
            *self.arguments,
        ]

    def _environment(self, instructions: Instructions) -> dict[str, str]:
        path = self.scratch / "instructions.json"
        path.write_bytes(msgspec.json.encode(instructions))
        return os.environ | {VARIABLE: str(path), "PYTHONHASHSEED": hash_seed()}

    def _note(self, text: str) -> None:
        with self.log.open("a", encoding="utf-8", errors="backslashreplace") as log:
            log.write(f"[qtest] {text}\n" if text else "\n")

    def _watch(
        self,
        pytest: subprocess.Popen[bytes],
        monitor: Monitor,
        journal: Journal,
        remains: Remains,
        deadline: float,
    ) -> None:
        start = monotonic()
        while pytest.poll() is None:
            if self.interrupt.signal or monitor.hopeless or monotonic() > deadline:
                self._abandon(pytest, monitor, journal)
                return
            sleep(min(max((monotonic() - start) / 50, QUICKEST_POLL), SLOWEST_POLL))
            remains.receive()
            self._follow(monitor, journal)
            monitor.check_clock()

    def _abandon(self, pytest: subprocess.Popen[bytes], monitor: Monitor, journal: Journal) -> None:
        monitor.abandoned = monitor.ending.disrupted = True
        if not any(process.test for process in monitor.busy):
            return
        for process in monitor.ending.processes.values():
            send(process.pid, signal.SIGINT)
        end = monotonic() + TEARDOWN_SECONDS
        while pytest.poll() is None and monotonic() < end:
            sleep(QUICKEST_POLL)
            self._follow(monitor, journal)

    def _follow(self, monitor: Monitor, journal: Journal) -> None:
        for event in journal.follow():
            monitor.observe(event)
            self.observer(event)


def _raise_write_errors(instructions: Instructions) -> None:
    for marker in instructions.write_errors.iterdir():
        raise OSError(int(marker.name), os.strerror(int(marker.name)), instructions.journal)
