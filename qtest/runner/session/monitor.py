"""Follows the processes of one pytest session, and pins each death on what that process was doing."""

import signal
from enum import Enum, auto
from time import monotonic

from qtest.protocol.instructions import Instructions
from qtest.protocol.journal import Emit, Journal
from qtest.runner.session.ending import Ending, Fate, Process, Stage
from qtest.runner.session.fixtures import FixtureDeaths
from qtest.runner.session.postmortem import Postmortem
from qtest.runner.session.processes import send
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


class Course(Enum):
    GOING = auto()
    HOPELESS = auto()
    """The session cannot go on, and a new one must take over."""
    ABANDONED = auto()
    """The supervisor is ending the session, so no test is to blame for what follows."""


class Monitor:
    def __init__(
        self,
        instructions: Instructions,
        journal: Journal,
        postmortem: Postmortem,
        fixtures: FixtureDeaths,
        pid: int,
    ) -> None:
        self._instructions = instructions
        self._journal = journal
        self._postmortem = postmortem
        self._fixtures = fixtures
        self._main = Process(instructions.session, pid)
        self._processes = {self._main.name: self._main}
        self._began = self._heard = monotonic()
        self._owed = len(instructions.selection.tests or ())
        self.ending = Ending(self._processes)
        self.course = Course.GOING

    @property
    def busy(self) -> list[Process]:
        return [process for process in self._processes.values() if process.is_busy]

    def follow(self, observer: Emit) -> None:
        """Take in what has been journalled since the last call."""
        self._postmortem.receive()
        for event in self._journal.follow():
            self._heard = monotonic()
            if process := self._processes.get(getattr(event, "process", "")):
                self._advance(process, event)
            else:
                self._note(event)
            observer(event)

    def _note(self, event: events.Event) -> None:
        ending = self.ending
        match event:
            case events.Configured():
                ending.configured = event
            case events.Declined():
                ending.declined = event.option
            case events.Collected():
                self._owed = len(event.tests)
            case events.Uncollected() if event.result.outcome.failing:
                ending.failures += 1
            case events.Joined():
                self._processes[event.process] = Process(event.process, event.pid, event.worker)
            case events.Covered():
                ending.covered = event
            case events.Concluded():
                ending.concluded = event
            case events.Objected():
                ending.objections.append(event.status)

    def _advance(self, process: Process, event: events.Event) -> None:
        match event:
            case events.Entered():
                process.phase, process.errors = event.phase, event.errors
                self._allow(process, process.limit)
            case events.Started():
                self._start(process, event.test)
            case events.Tried():
                self._tried(process, event)
            case events.Limited():
                self._allow(process, event.seconds)
            case events.Preparing():
                process.fixtures.append(event.fixture)
            case events.Prepared():
                process.fixtures.pop()
                self._fixtures.survived(event.fixture)
            case events.Collecting():
                self._collecting(process, event)
            case events.Stopped():
                self._stopped(process, event.error)
            case events.Finished():
                process.stage, process.node = Stage.FINISHED, ""
                self.ending.stop_reason = self.ending.stop_reason or event.reason
            case events.Exited():
                self.exited(process.name, event.status)

    def _start(self, process: Process, test: str) -> None:
        self.ending.startup = self.ending.startup or self._heard - self._began
        if process.ran[-1:] != [test]:
            process.ran.append(test)
        process.stage, process.node, process.phase, process.errors = Stage.TESTING, test, "setup", ()
        process.started = self._heard
        self._allow(process, self._instructions.timeout)

    def _tried(self, process: Process, event: events.Tried) -> None:
        self.ending.reported.add(event.test)
        self.ending.failures += event.result.outcome.failing
        if process.fate is not Fate.SETTLED:
            process.fate = Fate.RUNNING
            process.rest()

    def _collecting(self, process: Process, event: events.Collecting) -> None:
        if not event.node:
            process.rest()
            return
        process.stage, process.node = Stage.IMPORTING, event.node
        if not event.is_folder:
            self.ending.imported.append(event.node)
        self._allow(process, self._instructions.timeout + IMPORT_ALLOWANCE)

    def _allow(self, process: Process, seconds: float) -> None:
        if self._instructions.timeout and process.fate is Fate.RUNNING:
            process.limit, process.deadline = seconds, self._heard + seconds

    def check_clock(self) -> None:
        now, busy, timeout = monotonic(), self.busy, self._instructions.timeout
        for process in busy:
            if now > process.deadline:
                self._overdue(process)
        if busy:
            return
        silence, main = now - self._heard, self._main
        if self.ending.disrupted and len(self.ending.reported) < self._owed and silence > STALL_SECONDS:
            self._lose_hope()
        elif timeout and silence > timeout + IMPORT_ALLOWANCE:
            if main.fate is Fate.SETTLED:
                self._lose_hope()
            elif main.fate is Fate.RUNNING or now > main.deadline:
                main.limit = timeout + IMPORT_ALLOWANCE
                self._overdue(main)

    def _lose_hope(self) -> None:
        if self.course is Course.GOING:
            self.course = Course.HOPELESS

    def _overdue(self, process: Process) -> None:
        """First ask for a stack, then insist, then give the whole session up."""
        if process.fate is Fate.RUNNING:
            process.fate, process.deadline = Fate.OVERDUE, monotonic() + DUMP_SECONDS
            send(process.pid, signal.SIGABRT)
        elif process.pid:
            send(process.pid, signal.SIGKILL)
            self.exited(process.name, -signal.SIGKILL)
        else:
            self.exited(process.name, None)
            self._lose_hope()

    def _stopped(self, process: Process, error: Error) -> None:
        if error.message.startswith("Exit: ") and process.where == "setup":
            # A fixture says that the environment is unfit, and would say so for every other test.
            self.ending.stop_reason = error.message
        is_aftermath = process is self._main and process.stage is Stage.STARTING and self.ending.disrupted
        if not is_aftermath:  # xdist's controller stumbles over what a worker's death has left.
            where = error.where or process.where
            self._pin(
                process, Outcome.CRASHED, Error(f"Stopped pytest: {error.message}", error.detail, where)
            )

    def exited(self, name: str, status: int | None) -> None:
        process, postmortem = self._processes[name], self._postmortem
        process.pid = None
        if process.fate is Fate.OVERDUE:
            self._pin(process, Outcome.TIMED_OUT, postmortem.timeout(name, process.limit, process.where))
        elif not self._is_orderly(process, status):
            has_started = process.stage is not Stage.STARTING
            error = (
                postmortem.crash(name, status, process.where)
                if has_started
                else postmortem.failure_to_start(name, status)
            )
            self._pin(process, Outcome.CRASHED, error)
        elif process is self._main and process.fate is Fate.RUNNING and self.course is not Course.ABANDONED:
            self.ending.status = status

    def _is_orderly(self, process: Process, status: int | None) -> bool:
        finished = process.stage is Stage.FINISHED
        if process is self._main:
            refused = status == USAGE_ERROR and not process.is_busy
            return refused or (finished and status is not None and status >= 0)
        return finished and status in (None, 0, -signal.SIGKILL)  # xdist kills a worker that is slow to go.

    def _pin(self, process: Process, outcome: Outcome, error: Error) -> None:
        # A controller that ends takes its workers with it, in the middle of whatever they run.
        dismissed = self._main.stage is Stage.FINISHED and process.stage is not Stage.FINISHED
        if not (process.fate is Fate.SETTLED or self.course is Course.ABANDONED or dismissed):
            self.ending.disrupted = True
            self._record(process, outcome, error)
        process.fate = Fate.SETTLED

    def _record(self, process: Process, outcome: Outcome, error: Error) -> None:
        if process.stage is Stage.TESTING:
            self._record_test(process, outcome, error)
            return
        if process.stage is not Stage.FINISHED and process is not self._main:
            self._lose_hope()  # xdist would start replacements that die in the same place, without end.
        if process.stage is not Stage.IMPORTING:
            self.ending.faults.append(error)
            return
        self.ending.broken.append(process.node)
        if self._instructions.selection.files is None:
            self._journal.write(events.Uncollected(process.node, Try(outcome, errors=(error,))))

    def _record_test(self, process: Process, outcome: Outcome, error: Error) -> None:
        duration = round(monotonic() - process.started, 3)
        output = self._postmortem.output(process.name)
        result = Try(outcome, duration, (*process.errors, error), output=output)
        self._journal.write(events.Tried(process.name, process.node, result))
        if process.fixtures:
            fixture = process.fixtures[-1]
            self._fixtures.died(fixture, error)
            if fixture in self._fixtures.fatal and process is not self._main:
                self._lose_hope()  # Only a new session's workers can be told.
