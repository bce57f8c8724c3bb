"""Finds failures in the reports that lie in a run folder and that its ``run.json`` does not list."""

from pathlib import Path

from qtest.triage.errors import InputError
from qtest.triage.formats.run_file import RUN_FILE, inside, read_run_file
from qtest.triage.incidents.tally import tally
from qtest.triage.model.results import still_fails
from qtest.triage.model.run import Run
from qtest.triage.readers.junit import read_junit
from qtest.triage.readers.search import junit_files
from qtest.triage.text import clean_id
from qtest.triage.wording import listing


def unlisted_failures(folder: Path, name: str, run: Run) -> dict[str, str]:
    """Per report that fails a test which no job shows failing: a sentence that says so."""
    entries = read_run_file(folder).jobs
    if entries and all(entry.journal for entry in entries):
        return {}  # A journal is the whole account, and `--out` may name any folder.
    listed = {inside(folder, report) for entry in entries for report in entry.reports}
    unlisted = [path for path in junit_files(folder) if path.resolve() not in listed]
    known = {each.test for config in tally(run) for each in config.incidents} if unlisted else set()
    found = {}
    for path in unlisted:
        shown = clean_id(f"{name}/{path.relative_to(folder).as_posix()}")
        if failed := [each for each in _failures(path) if each not in known]:
            found[shown] = f"{shown}: not listed in {RUN_FILE}, and it fails: {listing(failed)}"
    return found


def _failures(report: Path) -> list[str]:
    try:
        results = read_junit(report)
    except (InputError, OSError) as error:
        return [str(error)]
    failed = [test for test, tries in results.tries.items() if still_fails(tries)]
    return [*failed, *(error.message for error in results.errors), *results.gaps]
