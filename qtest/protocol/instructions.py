"""What the supervisor asks of one pytest session, and the files through which its processes answer."""

from pathlib import Path

from msgspec import Struct

VARIABLE = "QTEST_INSTRUCTIONS"
"""Names the file that holds them."""


class Selection(Struct, frozen=True):
    """Which tests a session runs, and where. By default: what the user's arguments select."""

    tests: tuple[str, ...] | None = None
    """Exactly these, in this order."""
    files: tuple[str, ...] | None = None
    """The only test files to import. Such a session repeats tests, and adds nothing to the census."""
    broken: tuple[str, ...] = ()
    """Files and folders that would end the session again if it collected them."""
    worker: str | None = None
    """The execnet spec of the one worker to use, in place of those that the user asked for."""
    recently_failed: tuple[str, ...] = ()
    changed_files: tuple[str, ...] = ()
    collect_only: bool = False


class Instructions(Struct, frozen=True):
    session: str
    journal: str
    scratch: str
    timeout: float
    default_workers: int
    """How many workers to start if the user names none."""
    selection: Selection

    def stack_file(self, process: str) -> Path:
        return Path(self.scratch, f"{process}.stack")

    @property
    def output_socket(self) -> str:
        return str(Path(self.scratch, "output"))

    @property
    def write_errors(self) -> Path:
        """A folder with an empty file, named by errno, for each failure to write the journal."""
        return Path(self.scratch, "write-errors")
