"""Makes jobs of reports and logs that come without a ``run.json``.

Nothing says which of them share an environment, so each file is a config of its own: a pass in
one file never excuses a failure in another.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from qtest.triage.config import Config
from qtest.triage.errors import InputError
from qtest.triage.incidents.unreported import Reported
from qtest.triage.model.results import Results
from qtest.triage.model.run import Job, Run
from qtest.triage.readers.junit import read_junit
from qtest.triage.text import clean
from qtest.triage.wording import listing


def unreadable_job(name: str, why: str) -> Job:
    """Stands for an input that could not be read. Its gap keeps the run from passing."""
    return Job(name, name, "success", Results(gaps=[clean(why)]))


def _log_job(name: str, path: Path, config: Config, reported: Reported | None) -> Job | None:
    """A log alone is taken for a failed job's. Beside reports, it counts if it shows what they do not."""
    from qtest.triage.logs import explain

    explanation = explain(path, config)
    if reported:
        explanation = reported.beyond(explanation)
        if not (explanation.tests or explanation.best):
            return None
    return Job(name, name, "failure", Results(), has_report=False, log=path, explanation=explanation)


def read_loose(reports: dict[str, Path], logs: dict[str, Path], config: Config) -> tuple[Run, list[str]]:
    """The files, by the names to show for them, as one run; and the errors of those that are unreadable."""
    jobs: list[Job] = []
    unreadable: dict[str, str] = {}
    for name, path in reports.items():
        with _noting(unreadable, name, path):
            jobs.append(Job(name, name, "success", read_junit(path)))
    reported = Reported([job.results for job in jobs]) if jobs and logs else None
    quiet = []
    for name, path in logs.items():
        with _noting(unreadable, name, path):
            if job := _log_job(name, path, config, reported):
                jobs.append(job)
            else:
                quiet.append(name)
    jobs += [unreadable_job(name, error) for name, error in unreadable.items()]
    notes = (f"No failure beyond the reports shows in {listing(quiet)}.",) if quiet else ()
    return Run("", "", tuple(jobs), notes=notes), list(unreadable.values())


@contextmanager
def _noting(unreadable: dict[str, str], name: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        unreadable[name] = str(error).replace(str(path), name)
