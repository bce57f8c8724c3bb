"""Runs pytest sessions, one at a time, each in fresh processes."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic, sleep

import msgspec

from qtest.protocol.instructions import VARIABLE, Instructions, Selection, function_of
from qtest.protocol.journal import Emit, Journal
from qtest.protocol.words import masked
from qtest.runner.session.ending import Ending, Process, Stage
from qtest.runner.session.fixtures import FixtureDeaths
from qtest.runner.session.log import Log
from qtest.runner.session.monitor import Course, Monitor
from qtest.runner.session.postmortem import Postmortem
from qtest.runner.session.processes import Interrupt, guarded, send

QUICKEST_POLL, SLOWEST_POLL = 0.01, 0.1
"""Between these, a fiftieth of the session's age: a short one ends promptly, a long one costs little."""
TEARDOWN_SECONDS = 5.0
"""How long an interrupted session gets to tear its fixtures down."""
NO_DEADLINE = float("inf")
PLUGINS = ("-pqtest", "-pqtest.plugin.supervised")
HASH_SEED = "PYTHONHASHSEED"


def default_hash_seed() -> str:
    """The same for every worker, retry and shard, so that sets keep their order from one to the next."""
    return os.environ.get(HASH_SEED) or "0"


def _ignore(_: object) -> None:
    pass


@dataclass(kw_only=True)
class Sessions:
    """What all sessions of a run share, and what each passes on to the next."""

    arguments: tuple[str, ...]
    log: Path
    timeout: float
    interrupt: Interrupt
    hash_seed: str = field(default_factory=default_hash_seed)
    seed: int = 0
    default_workers: int = 1
    observer: Emit = _ignore
    show: Callable[[str], None] = _ignore
    """For output that the user wants live. Neither this nor the ``observer`` hears of replays."""
    processes: dict[str, Process] = field(default_factory=dict)
    """Those of every session so far."""
    broken: tuple[str, ...] = ()
    positions: dict[str, int] = field(default_factory=dict)
    fixtures: FixtureDeaths = field(default_factory=FixtureDeaths)
    _count: int = 0

    def run(self, selection: Selection, journal: Journal, deadline: float = NO_DEADLINE) -> Ending:
        """Past the ``deadline``, the session is given up and the running tests get no result."""
        self._count += 1
        journal.mend()
        observer, show = (_ignore, _ignore) if selection.is_replay else (self.observer, self.show)
        command = [sys.executable, "-m", "pytest", *PLUGINS, *self.arguments]
        with ExitStack() as stack:
            scratch = stack.enter_context(scratch_folder())
            raw = stack.enter_context(tempfile.TemporaryFile("a+b", dir=scratch))
            instructions, log = self._instructions(selection, journal, scratch), Log(raw, self.log, show)
            log.note(f"session {self._count}: {shlex.join(masked(command))}")
            postmortem = stack.enter_context(closing(Postmortem(instructions, log)))
            with guarded(command, self._environment(instructions), raw) as pytest:
                monitor = Monitor(instructions, journal, postmortem, self.fixtures, pytest.pid)
                self._watch(pytest, monitor, log, observer, deadline)
            if self.interrupt.signal:  # It may have reached pytest's processes as well.
                monitor.course = Course.ABANDONED
            monitor.follow(observer)
            log.finish()
            journal.mend()
            monitor.exited(instructions.session, pytest.returncode)
            monitor.follow(observer)
        ending = monitor.ending
        ending.summary, ending.last_words = list(log.summary), log.last_words
        self.processes |= ending.processes
        return ending

    def _instructions(self, selection: Selection, journal: Journal, scratch: str) -> Instructions:
        functions = {function_of(test) for test in selection.tests or () if "[" in test}
        return Instructions(
            session=str(self._count),
            journal=str(journal.path),
            scratch=scratch,
            timeout=self.timeout,
            default_workers=self.default_workers,
            seed=self.seed,
            selection=selection,
            broken=self.broken,
            fatal_fixtures=self.fixtures.fatal,
            positions={
                test: position for test, position in self.positions.items() if function_of(test) in functions
            },
        )

    def _environment(self, instructions: Instructions) -> dict[str, str]:
        path = Path(instructions.scratch, "instructions.json")
        path.write_bytes(msgspec.json.encode(instructions))
        return os.environ | {VARIABLE: str(path), HASH_SEED: self.hash_seed}

    def _watch(
        self, pytest: subprocess.Popen[bytes], monitor: Monitor, log: Log, observer: Emit, deadline: float
    ) -> None:
        start = monotonic()
        while pytest.poll() is None:
            if self.interrupt.signal or monitor.course is Course.HOPELESS or monotonic() > deadline:
                _abandon(pytest, monitor, observer)
                return
            sleep(min(max((monotonic() - start) / 50, QUICKEST_POLL), SLOWEST_POLL))
            log.follow()
            monitor.follow(observer)
            monitor.check_clock()


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """A test may empty the temporary folder, or remove it."""
    os.makedirs(tempfile.gettempdir(), exist_ok=True)
    return tempfile.TemporaryDirectory(prefix="qtest-", ignore_cleanup_errors=True)


def _abandon(pytest: subprocess.Popen[bytes], monitor: Monitor, observer: Emit) -> None:
    monitor.course, monitor.ending.disrupted = Course.ABANDONED, True
    if not any(process.stage is Stage.TESTING for process in monitor.busy):
        return
    for process in monitor.ending.processes.values():
        send(process.pid, signal.SIGINT)
    end = monotonic() + TEARDOWN_SECONDS
    while pytest.poll() is None and monotonic() < end:
        sleep(QUICKEST_POLL)
        monitor.follow(observer)
