"""The folder that one ``qtest run`` writes. It can be triaged from the moment it exists."""

from pathlib import Path

from msgspec.structs import replace

from qtest.protocol.journal import Journal
from qtest.runner.origin.provenance import unique_name
from qtest.runner.session.processes import require_posix
from qtest.triage.errors import InputError
from qtest.triage.formats.run_file import RUN_FILE, JobEntry, RunFile, write_run_file
from qtest.triage.model.results import Shard, still_fails
from qtest.triage.render.junit import write_junit

DEFAULT_PARENT = Path("qtest-runs")
JOURNAL, REPLAYS, LOG, JUNIT, REPORT = (
    "journal.jsonl",
    "replays.jsonl",
    "pytest.log",
    "junit.xml",
    "report.html",
)
_OURS = (RUN_FILE, JOURNAL, REPLAYS, LOG, JUNIT, REPORT)


def default_path() -> Path:
    """A folder of its own under ``qtest-runs``, which git is told to ignore."""
    DEFAULT_PARENT.mkdir(exist_ok=True)
    (DEFAULT_PARENT / ".gitignore").write_text("*\n")
    return DEFAULT_PARENT / unique_name()


class RunFolder:
    def __init__(self, path: Path, run_file: RunFile, job: JobEntry, shard: Shard | None) -> None:
        require_posix()
        for name in _OURS:
            if (path / name).exists():
                raise InputError(f"{path} already holds {name}; remove it, or give --out another folder")
        self._is_new = not path.exists()
        path.mkdir(parents=True, exist_ok=True)
        self.path = path.resolve()
        self.shown = path
        self._run_file = run_file
        # The log is not listed: its replays, and xdist's guesses at what crashed, would be read as failures.
        self._job = replace(job, journal=JOURNAL)
        self.journal = Journal(self.path / JOURNAL, shard)
        # Not "pending": if the supervisor is killed, the tests that it owed must show as missing.
        self._describe(replace(self._job, conclusion="failure"))

    @property
    def files(self) -> list[str]:
        return [str(self.path / name) for name in _OURS]

    def _describe(self, job: JobEntry) -> None:
        write_run_file(self.path, replace(self._run_file, jobs=(job,)))

    def discard(self) -> None:
        """After wrong usage, so that the corrected command can have the same folder."""
        for name in _OURS:
            (self.path / name).unlink(missing_ok=True)
        if self._is_new:
            self.path.rmdir()

    def conclude(self) -> None:
        self.journal.mend()
        ledger = self.journal.ledger
        results = ledger.results
        write_junit(self.path / JUNIT, self._job.name, results, ledger.subtests)
        failed = (
            results.unreported()
            or results.gaps
            or results.errors
            or results.polluters
            or results.held_back
            or any(map(still_fails, results.tries.values()))
        )
        self._describe(replace(self._job, conclusion="failure" if failed else "success", junit=(JUNIT,)))
