"""What the supervisor asks of one pytest session, and the files through which its processes answer."""

from pathlib import Path

from msgspec import Struct

from qtest.triage.model.results import Error

VARIABLE = "QTEST_INSTRUCTIONS"
"""Names the file that holds them."""


def function_of(test: str) -> str:
    """The id without the parameters that pytest adds."""
    return test.partition("[")[0]


class Selection(Struct, frozen=True, kw_only=True):
    """Which tests a session runs, and where. By default: what the user's arguments select."""

    tests: tuple[str, ...] | None = None
    """Exactly these, in this order."""
    census: bool = False
    """This is the job's first look at its tests, and says which it owes."""
    files: tuple[str, ...] | None = None
    """The only test files to import. Such a session only repeats tests."""
    lead_in: tuple[str, ...] = ()
    """Files whose tests run too, in pytest's order and from any shard, since ``tests`` may depend on them."""
    without: tuple[str, ...] = ()
    """Tests that are no part of the lead-in."""
    worker: str | None = None
    """The one worker to use of those that the user asked for, as the journal names it."""
    recently_failed: tuple[str, ...] = ()
    changed_files: tuple[str, ...] = ()
    """The tests of these files run first, after those that failed recently."""
    collect_only: bool = False
    is_replay: bool = False
    """Its results are not the job's, so it leaves the user's reports alone."""


class Instructions(Struct, frozen=True, kw_only=True):
    session: str
    journal: str
    scratch: str
    timeout: float
    default_workers: int
    """How many workers to start if the user names none."""
    seed: int
    """For whatever would draw a seed of its own in each session."""
    selection: Selection
    broken: tuple[str, ...] = ()
    """Files and folders that would end the session again if it collected them."""
    fatal_fixtures: dict[str, Error] = {}
    """Shared fixtures that would do so, and how."""
    positions: dict[str, int] = {}
    """Per test as it was first collected: its position among the cases of its function."""

    def stack_file(self, process: str) -> Path:
        return Path(self.scratch, f"{process}.stack")

    @property
    def output_socket(self) -> str:
        return str(Path(self.scratch, "output"))


class Assignment(Struct, frozen=True):
    """What xdist's controller passes on to a worker."""

    instructions: Instructions
    process: str
    is_first: bool
