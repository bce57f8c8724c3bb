"""What is known of a session's processes, and of the session once it is over."""

from dataclasses import dataclass, field
from enum import Enum, auto

from qtest.triage.formats import events
from qtest.triage.model.results import Error


class Stage(Enum):
    """What a process is doing. The value says where it was if it dies."""

    STARTING = "start-up"
    IMPORTING = "collection"
    TESTING = "test"
    IDLE = "between tests"
    FINISHED = "exit"


class Fate(Enum):
    RUNNING = auto()
    OVERDUE = auto()
    """It has been asked for its stack, and is to die."""
    SETTLED = auto()
    """It ended early, and that has been accounted for."""


@dataclass
class Process:
    name: str
    pid: int | None
    worker: str = ""
    stage: Stage = Stage.STARTING
    fate: Fate = Fate.RUNNING
    node: str = ""
    """The test that it is running, or the file or folder that it is importing."""
    ran: list[str] = field(default_factory=list)
    phase: str = ""
    fixtures: list[str] = field(default_factory=list)
    """The shared ones that it is setting up, the innermost last."""
    errors: tuple[Error, ...] = ()
    started: float = 0.0
    limit: float = 0.0
    deadline: float = float("inf")

    @property
    def is_busy(self) -> bool:
        return self.stage in (Stage.IMPORTING, Stage.TESTING) and self.fate is not Fate.SETTLED

    @property
    def where(self) -> str:
        if self.stage is Stage.TESTING:
            return "" if self.phase == "call" else self.phase
        return str(self.stage.value)

    def rest(self) -> None:
        self.stage, self.node = Stage.IDLE if self.ran else Stage.STARTING, ""


@dataclass
class Ending:
    """What a session leaves for the supervisor to act on."""

    processes: dict[str, Process]
    status: int | None = None
    """pytest's exit status, unless its process died or was given up."""
    configured: events.Configured | None = None
    declined: str = ""
    imported: list[str] = field(default_factory=list)
    reported: set[str] = field(default_factory=set)
    failures: int = 0
    broken: list[str] = field(default_factory=list)
    """Files and folders whose import ended a process."""
    faults: list[Error] = field(default_factory=list)
    """Deaths that belong to no test or file."""
    objections: list[int] = field(default_factory=list)
    """The statuses that plugins gave the sessions of workers."""
    covered: events.Covered | None = None
    concluded: events.Concluded | None = None
    disrupted: bool = False
    """A process ended early."""
    stop_reason: str = ""
    startup: float = 0.0
    """Seconds until the first test began."""
    summary: list[str] = field(default_factory=list)
    last_words: str = ""
