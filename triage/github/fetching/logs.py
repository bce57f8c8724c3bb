"""The logs of jobs, and what only an annotation says about how a job ended."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from qtest.triage.github.api import Api
from qtest.triage.github.checks.check import Check
from qtest.triage.github.errors import ApiError, NoAnswer
from qtest.triage.github.fetching.checkouts import Checkout, read_checkout
from qtest.triage.github.models import WorkflowJob
from qtest.triage.model.run import FAILED

MAX_LOG_BYTES = 512 * 2**20
MAX_CANCELLED = 20
"""How many cancelled jobs are asked whether they timed out. One failure can cancel a whole matrix."""
_LOGS_FOR_CHECKOUT = 2
_TIMED_OUT = re.compile(r"exceeded the maximum execution time(?! while awaiting)")
_RUNNER_LOST = re.compile(
    r"lost communication with the server|runner has received a shutdown signal"
    r"|was not acquired by Runner|hosted runner encountered an error"
)


class Logs:
    """Asks for each log and each job's annotations once."""

    def __init__(self, api: Api, folder: Path) -> None:
        self._api = api
        self._folder = folder
        self._logs: dict[int, Path | ApiError] = {}
        self._endings: dict[int, str] = {}
        folder.mkdir(parents=True)

    def of(self, job: WorkflowJob) -> Path:
        """Its log, which ends with GitHub's word if the job did not end by itself. Raises ``ApiError``."""
        if job.id not in self._logs:
            try:
                self._logs[job.id] = self._fetch(job)
            except ApiError as error:
                self._logs[job.id] = error
        if isinstance(found := self._logs[job.id], ApiError):
            raise found
        return found

    def checkout(self, jobs: Sequence[WorkflowJob]) -> Checkout:
        """What the jobs of one run checked out. A failed job's log is needed anyway, so those come first."""
        ended = [job for job in jobs if job.conclusion not in (None, "skipped")]
        ended.sort(key=lambda job: (job.conclusion not in FAILED, -job.seconds))
        for job in ended[:_LOGS_FOR_CHECKOUT]:
            with suppress(ApiError):
                if (found := read_checkout(self.of(job))) != Checkout():
                    return found
        return Checkout()

    def with_timeouts(self, checks: Sequence[Check]) -> list[Check]:
        """A job that hit ``timeout-minutes`` concludes ``cancelled``. The longest are the likeliest."""
        cancelled = [check.job for check in checks if check.job and check.conclusion == "cancelled"]
        longest = sorted(cancelled, key=lambda job: -job.seconds)[:MAX_CANCELLED]
        timed_out = set()
        for job in longest:
            with suppress(NoAnswer):
                if _TIMED_OUT.search(self._ending(job)):
                    timed_out.add(job)
        return [
            replace(check, conclusion="timed_out") if check.job in timed_out else check for check in checks
        ]

    def _fetch(self, job: WorkflowJob) -> Path:
        log = self._folder / f"{job.id}.log"
        try:
            self._api.download_log(job.id, log, MAX_LOG_BYTES)
        except ApiError as error:
            if not error.is_gone or not self._ending(job):
                raise
            log.touch()
        has_failed_step = job.conclusion == "failure" and any(step.conclusion in FAILED for step in job.steps)
        if not (has_failed_step and log.stat().st_size) and (ending := self._ending(job)):
            with log.open("a", encoding="utf-8") as file:
                file.write(f"\n##[error]{ending}\n")
        return log

    def _ending(self, job: WorkflowJob) -> str:
        """Other annotations are only some of the log's errors, and must not stand for all of them."""
        if job.conclusion == "success":
            return ""
        if job.id not in self._endings:
            try:
                messages = [each.message or "" for each in self._api.annotations(job.check_run)]
            except NoAnswer:
                raise
            except ApiError:
                messages = []  # The job then stays cancelled or unexplained, and neither passes.
            said = (text for kind in (_TIMED_OUT, _RUNNER_LOST) for text in messages if kind.search(text))
            self._endings[job.id] = " ".join(next(said, "").split())
        return self._endings[job.id]
