"""Follows the processes of one pytest session, and pins each death on what that process was doing."""

import signal
from dataclasses import dataclass, field
from time import monotonic

from qtest.protocol.instructions import Instructions
from qtest.protocol.journal import Journal
from qtest.runner.processes import send
from qtest.runner.remains import Remains
from qtest.triage.formats import events
from qtest.triage.model.results import Error, Outcome, Try

USAGE_ERROR = 4
"""pytest's exit status."""
IMPORT_ALLOWANCE = 30.0
"""Added to the timeout outside tests: a timeout chosen for quick tests must not end a slow import."""
DUMP_SECONDS = 5.0
"""How long an overdue process gets to write its stack."""
STALL_SECONDS = 15.0
"""After a worker's death, xdist can wait for ever. This much silence with tests left is taken for that."""


@dataclass
class Process:
    name: str
    pid: int | None
    worker: str = ""
    ran: list[str] = field(default_factory=list)
    test: str = ""
    node: str = ""
    """The file or folder that it is importing."""
    phase: str = ""
    errors: tuple[Error, ...] = ()
    started: float = 0.0
    limit: float = 0.0
    deadline: float = float("inf")
    overdue: bool = False
    finished: bool = False
    settled: bool = False
    """Its end has been accounted for."""


@dataclass
class Ending:
    """What a session leaves for the supervisor to act on."""

    processes: dict[str, Process]
    status: int = 0
    configured: events.Configured | None = None
    imported: list[str] = field(default_factory=list)
    reported: set[str] = field(default_factory=set)
    failures: int = 0
    broken: list[str] = field(default_factory=list)
    """Files and folders whose import ended a process."""
    faults: list[Error] = field(default_factory=list)
    """Deaths that belong to no test or file."""
    disrupted: bool = False
    """A process ended early, so pytest's exit status says nothing more."""
    stop_reason: str = ""
    startup: float = 0.0
    """Seconds until the first test began."""


class Monitor:
    def __init__(self, instructions: Instructions, journal: Journal, remains: Remains, pid: int) -> None:
        self._instructions = instructions
        self._journal = journal
        self._remains = remains
        self._main = Process(instructions.session, pid)
        self._processes = {self._main.name: self._main}
        self._began = self._heard = monotonic()
        self._owed = len(instructions.selection.tests or ())
        self.ending = Ending(self._processes)
        self.hopeless = False
        """The session cannot go on, and a new one must take over."""
        self.abandoned = False
        """The supervisor is ending the session, so no test is to blame for what follows."""

    @property
    def busy(self) -> list[Process]:
        return [process for process in self._processes.values() if process.test or process.node]

    def observe(self, event: events.Event) -> None:
        self._heard = monotonic()
        match event:
            case events.Configured():
                self.ending.configured = event
            case events.Collected():
                self._owed = len(event.tests)
            case events.Uncollected() if event.result.outcome.failing:
                self.ending.failures += 1
            case events.Joined():
                self._processes[event.process] = Process(event.process, event.pid, event.worker)
            case _ if process := self._processes.get(getattr(event, "process", "")):
                self._advance(process, event)

    def _advance(self, process: Process, event: events.Event) -> None:
        timeout = self._instructions.timeout
        match event:
            case events.Entered():
                process.phase, process.errors = event.phase, event.errors
                self._allow(process, process.limit)
            case events.Started():
                self._start(process, event)
            case events.Limited():
                self._allow(process, event.seconds)
            case events.Tried():
                self.ending.reported.add(event.test)
                self.ending.failures += event.result.outcome.failing
                process.test, process.overdue = "", False
            case events.Collecting():
                process.node = event.node
                if event.node and not event.is_folder:
                    self.ending.imported.append(event.node)
                self._allow(process, timeout + IMPORT_ALLOWANCE)
            case events.Stopped():
                self._stopped(process, event.error)
            case events.Finished():
                process.finished, process.test, process.node = True, "", ""
                self.ending.stop_reason = self.ending.stop_reason or event.reason
            case events.Exited():
                self.exited(process.name, event.status)

    def _start(self, process: Process, event: events.Started) -> None:
        self.ending.startup = self.ending.startup or self._heard - self._began
        if process.ran[-1:] != [event.test]:
            process.ran.append(event.test)
        process.test, process.phase, process.errors, process.started = event.test, "setup", (), self._heard
        self._allow(process, self._instructions.timeout)

    def _allow(self, process: Process, seconds: float) -> None:
        if self._instructions.timeout and not process.overdue:
            process.limit, process.deadline = seconds, self._heard + seconds

    def check_clock(self) -> None:
        now, busy, timeout = monotonic(), self.busy, self._instructions.timeout
        for process in busy:
            if now > process.deadline:
                self._overdue(process)
        if busy:
            return
        silence = now - self._heard
        if self.ending.disrupted and len(self.ending.reported) < self._owed and silence > STALL_SECONDS:
            self.hopeless = True
        elif timeout and silence > timeout + IMPORT_ALLOWANCE + DUMP_SECONDS * self._main.overdue:
            self._main.limit = timeout + IMPORT_ALLOWANCE
            self._overdue(self._main)

    def _overdue(self, process: Process) -> None:
        """First ask for a stack, then insist, then give the whole session up."""
        if not process.overdue:
            process.overdue, process.deadline = True, monotonic() + DUMP_SECONDS
            send(process.pid, signal.SIGABRT)
        elif process.pid:
            send(process.pid, signal.SIGKILL)
            self.exited(process.name, -signal.SIGKILL)
        else:
            self.exited(process.name, None)
            self.hopeless = True

    def _stopped(self, process: Process, error: Error) -> None:
        if error.message.startswith("Exit: ") and process.test and process.phase == "setup":
            # A fixture says that the environment is unfit, and would say so for every other test.
            self.ending.stop_reason = error.message
        if process is not self._main or process.test or process.node or not self.ending.disrupted:
            where = error.where or self._where(process)
            self._pin(
                process, Outcome.CRASHED, Error(f"Stopped pytest: {error.message}", error.detail, where)
            )

    def exited(self, name: str, status: int | None) -> None:
        process, where = self._processes[name], self._where(self._processes[name])
        if process.overdue:
            self._pin(process, Outcome.TIMED_OUT, self._remains.timeout(name, process.limit, where))
        elif not self._is_orderly(process, status):
            self._pin(process, Outcome.CRASHED, self._remains.crash(name, status, where))
        process.pid = None

    def _is_orderly(self, process: Process, status: int | None) -> bool:
        if process is self._main:
            refused = status == USAGE_ERROR and not (process.test or process.node)
            return refused or (process.finished and status is not None and status >= 0)
        if process.finished:
            # xdist kills a worker that is slow to leave.
            return status is None or status >= 0 or status == -signal.SIGKILL
        return False

    def _where(self, process: Process) -> str:
        if process.test:
            return "" if process.phase == "call" else process.phase
        if process.node:
            return "collection"
        return "exit" if process.finished else "between tests" if process.ran else "start-up"

    def _pin(self, process: Process, outcome: Outcome, error: Error) -> None:
        # A controller that ends takes its workers with it, in the middle of whatever they run.
        dismissed = process is not self._main and self._main.finished and not process.finished
        if not (process.settled or self.abandoned or dismissed):
            self.ending.disrupted = True
            self._record(process, outcome, error)
        process.settled, process.test, process.node = True, "", ""

    def _record(self, process: Process, outcome: Outcome, error: Error) -> None:
        if process.test:
            duration = round(monotonic() - process.started, 3)
            result = Try(
                outcome, duration, (*process.errors, error), output=self._remains.output(process.name)
            )
            self._journal.write(events.Tried(process.name, process.test, result))
            return
        # xdist would start replacements that die in the same place, without end.
        self.hopeless = self.hopeless or not (process.finished or process is self._main)
        if not process.node:
            self.ending.faults.append(error)
            return
        self.ending.broken.append(process.node)
        if self._instructions.selection.files is None:
            self._journal.write(events.Uncollected(process.node, Try(outcome, errors=(error,))))
