"""Makes jobs of reports and logs that come without a ``run.json``.

Nothing says which of them share an environment, so each file is a config of its own: a pass in
one file never excuses a failure in another.
"""

from pathlib import Path

from qtest.triage.config import Config
from qtest.triage.errors import InputError
from qtest.triage.incidents.unreported import unreported
from qtest.triage.model.results import Results
from qtest.triage.model.run import Job, Run
from qtest.triage.readers.junit import read_junit


def _report_job(name: str, path: Path) -> Job:
    return Job(name, name, "success", read_junit(path))


def unreadable_job(name: str, why: str) -> Job:
    """Stands for an input that could not be read. Its gap keeps the run from passing."""
    return Job(name, name, "success", Results(gaps=[why]))


def _log_job(name: str, path: Path, config: Config, reports: list[Job]) -> Job | None:
    """A log alone is taken for a failed job's. Beside reports, it counts if it shows what they do not."""
    from qtest.triage.logs import explain

    explanation = explain(path, config)
    if reports:
        explanation = unreported(explanation, [job.results for job in reports])
        if not explanation.tests and (explanation.best is None or explanation.best.generic):
            return None
    return Job(name, name, "failure", Results(), has_report=False, log=path, explanation=explanation)


def read_loose(reports: dict[str, Path], logs: dict[str, Path], config: Config) -> tuple[Run, list[str]]:
    """The files, by the names to show for them, as one run; and the errors of those that are unreadable."""
    jobs: list[Job] = []
    unreadable: dict[str, str] = {}
    notes = []
    for name, path in (reports | logs).items():
        try:
            if name in reports:
                jobs.append(_report_job(name, path))
            elif job := _log_job(name, path, config, [job for job in jobs if job.has_report]):
                jobs.append(job)
            else:
                notes.append(f"{name} shows no failure beyond the reports.")
        except (InputError, OSError) as error:
            unreadable[name] = str(error).replace(str(path), name)
    jobs += [unreadable_job(name, error) for name, error in unreadable.items()]
    return Run("", "", tuple(jobs), notes=tuple(notes)), list(unreadable.values())
