"""A whole run: the first pass, all that follows from it, and the closing of its folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from qtest.protocol.instructions import Selection
from qtest.runner.command import Command
from qtest.runner.experiments.advice import Advice
from qtest.runner.experiments.leftovers import Leftovers
from qtest.runner.experiments.repetition import Repetition
from qtest.runner.origin import checkout
from qtest.runner.origin.environment import describe_environment
from qtest.runner.origin.folders import project_of
from qtest.runner.progress import Progress
from qtest.runner.request import Request
from qtest.runner.run_folder import LOG, REPLAYS, RunFolder
from qtest.runner.session.budget import Limits
from qtest.runner.session.full_pass import FullPass, NotARun, Refused
from qtest.runner.session.gates import WHERE
from qtest.runner.session.job import RunningJob
from qtest.runner.session.processes import Interrupt
from qtest.runner.session.sessions import HASH_SEED, Sessions
from qtest.triage.formats import events
from qtest.triage.model.results import Error
from qtest.triage.readers.journal import cut_short
from qtest.triage.wording import listing


@dataclass(frozen=True, kw_only=True)
class Supervisor:
    folder: RunFolder
    request: Request
    limits: Limits
    seed: int
    outputs: Sequence[str]
    """Patterns of files that tests write and never read."""
    advice: Advice
    progress: Progress

    def run(self) -> list[str]:
        """Returns the lines of pytest's own summary that the triage does not replace."""
        leftovers = Leftovers(checkout.top() or Path.cwd(), self.outputs, self._greeting)
        with Interrupt() as interrupt:
            job = self._job(interrupt)
            first = self._first_pass(job)
            if job.configured:
                project = project_of(Path(job.configured.root), job.imported)
                leftovers.include(project, (*job.configured.outputs, *self.folder.files))
            if self.limits.repeat:
                self._repeat(job, first, self.limits.repeat)
            elif job.configured:
                replays, say = self.folder.path / REPLAYS, self.progress.say
                Repetition(job, self.limits, self.advice, leftovers, replays, say).run()
            self._close(job, first)
        return [line for ending in first.endings for line in ending.summary]

    @property
    def _greeting(self) -> str:
        return f"Run folder: {self.folder.shown}"

    def _job(self, interrupt: Interrupt) -> RunningJob:
        request, journal = self.request, self.folder.journal
        journal.record(events.Described(describe_environment(), self.limits.repeat or 0))
        journal.record(events.Seeded(HASH_SEED, request.hash_seed))
        sessions = Sessions(
            arguments=request.arguments.words,
            log=self.folder.path / LOG,
            timeout=self.limits.timeout,
            interrupt=interrupt,
            hash_seed=request.hash_seed,
            seed=self.seed,
            default_workers=request.arguments.default_workers(),
            show=self.progress.say,
        )
        job = RunningJob(sessions, journal)
        sessions.observer = lambda event: self._observe(job, event)
        return job

    def _observe(self, job: RunningJob, event: events.Event) -> None:
        if isinstance(event, events.Configured) and not job.configured:
            self.progress.verbose = event.verbose
            self.progress.say(self._greeting)
            if seeds := [f"{name}={value}" for name, value in job.results.seeds.items() if name != HASH_SEED]:
                self.progress.say(f"Seeds: {' '.join(seeds)}")
        self.progress.observe(event)

    def _first_pass(self, job: RunningJob) -> FullPass:
        first = FullPass(job, self.request.selection)
        try:
            first.run()
        except (NotARun, Refused):
            self.folder.discard()
            raise
        self.progress.end_first_pass()
        job.sessions.show = lambda line: None
        collected = job.ledger.collected
        if job.configured:
            sorts_sets = bool(collected and collected.sorted_sets)
            command = Command.of(job.configured, job.results.seeds, sorts_sets=sorts_sets)
            job.journal.record(events.Reproducible(command.words))
        if collected is None and not job.results.errors:
            job.journal.record(events.Gap("pytest never finished collecting the tests"))
        return first

    def _repeat(self, job: RunningJob, last: FullPass, rounds: int) -> None:
        """Each round is a whole pass in fresh processes."""
        tests = tuple(test for test in job.tests if test in last.reported)
        for number in range(2, rounds + 1):
            if last.stopped or job.sessions.interrupt.signal or not tests:
                return
            self.progress.say(f"Round {number} of {rounds}.")
            last = FullPass(job, Selection(tests=tests))
            last.run()
            if lost := [test for test in tests if test not in last.reported]:
                job.journal.record(events.Gap(f"round {number} did not run {listing(lost)}"))

    def _close(self, job: RunningJob, first: FullPass) -> None:
        journal, interrupt = job.journal, job.sessions.interrupt
        if job.covered and job.covered.shortfall:
            job.fail([Error(job.covered.shortfall, where=WHERE)])
        elif job.covered and any(each.covered and each.covered.shortfall for each in first.endings):
            self.progress.say("With the retries, coverage is enough. Its table is that of the first pass.")
        if interrupt.signal:
            journal.record(events.Gap(cut_short(f"was interrupted by {interrupt.signal}", job.ledger)))
        journal.record(events.Closed())
        self.folder.conclude()
