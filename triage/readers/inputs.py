"""From the paths that a user names to one run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from qtest.triage.config import Config
from qtest.triage.errors import InputError
from qtest.triage.model.run import Run
from qtest.triage.readers.folder import read_folder
from qtest.triage.readers.loose import read_loose, unreadable_job
from qtest.triage.readers.merging import merge
from qtest.triage.readers.search import find_inputs
from qtest.triage.readers.unlisted import unlisted_failures
from qtest.triage.wording import listing


@contextmanager
def read_inputs(paths: Sequence[Path], config: Config) -> Iterator[Run]:
    """All inputs as one run. An unreadable one becomes a job with a gap, unless nothing else is readable."""
    with find_inputs(paths) as found:
        runs = []
        for name, folder in found.run_folders.items():
            try:
                runs.append(read_folder(folder, config))
                found.unreadable |= unlisted_failures(folder, name, runs[-1])
            except InputError as error:
                found.unreadable[name] = str(error).replace(str(folder), name)
        loose, errors = read_loose(found.reports, found.logs, config)
        if not runs and len(loose.jobs) == len(errors):
            nothing = f"{', '.join(map(str, paths))}: holds no run folder, JUnit report or log"
            raise InputError("\n".join([*found.unreadable.values(), *errors]) or nothing)
        broken = [unreadable_job(name, why) for name, why in found.unreadable.items()]
        notes = [f"Not read, as neither report nor log: {listing(found.ignored)}."] if found.ignored else []
        if found.installed:
            notes.append(f"Not read, as they belong to installed packages: {listing(found.installed)}.")
        yield merge([*runs, replace(loose, jobs=(*loose.jobs, *broken), notes=(*loose.notes, *notes))])
