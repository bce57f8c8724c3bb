"""All that follows the first pass: each step repeats some tests, to learn what their results mean."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from qtest.protocol.instructions import Selection
from qtest.runner.experiments.advice import Advice
from qtest.runner.experiments.extra_tries import ExtraTries
from qtest.runner.experiments.leftovers import Leftovers
from qtest.runner.experiments.prerequisites import Prerequisites
from qtest.runner.experiments.replayer import Replayer
from qtest.runner.experiments.replays import Replays
from qtest.runner.experiments.retries import Retries
from qtest.runner.session.budget import Limits
from qtest.runner.session.ending import Ending
from qtest.runner.session.gates import objections
from qtest.runner.session.job import RunningJob
from qtest.triage.formats import events


class Repetition:
    def __init__(
        self,
        job: RunningJob,
        limits: Limits,
        advice: Advice,
        leftovers: Leftovers,
        replays: Path,
        say: Callable[[str], None],
    ) -> None:
        self._job = job
        self._limits = limits
        self._advice = advice
        self._leftovers = leftovers
        self._say = say
        self._replayer = Replayer(job, replays)
        self._prerequisites = Prerequisites(job, self._replayer)

    def run(self) -> None:
        job = self._job
        with closing(self._replayer):
            retries = self._retry()
            self._doubt_passes_after_leftovers()
            self._replay()
            self._judge_gates(retries)
            if not job.sessions.interrupt.signal:
                for remark in ExtraTries(job, self._replayer, self._limits, self._all_left).run(self._advice):
                    self._say(remark)

    def _retry(self) -> list[Ending]:
        job, limits = self._job, self._limits
        self._look()
        self._run_dependents()
        retries = Retries(job, limits.for_retries(job), limits.futile_tries(job))
        if not (limits.rounds and retries.candidates()) or job.sessions.interrupt.signal:
            return []
        self._say(f"Retrying {len(retries.candidates()):,} failed in fresh processes.")
        for remaining in reversed(range(limits.rounds)):
            self._retry_round(retries, retries.candidates(), is_last=not remaining)
        while limits.retries is None and (hopeful := set(self._advice.further_retries(job.results))):
            if not self._retry_round(retries, [test for test in retries.candidates() if test in hopeful]):
                break
        if untried := sum(len(job.results.tries[test]) == 1 for test in retries.candidates()):
            self._say(f"{untried:,} could not be retried within the budget; --retry-budget raises it.")
        return retries.endings

    def _retry_round(self, retries: Retries, tests: list[str], *, is_last: bool = True) -> bool:
        """Whether any test got a try."""
        before = len(retries.endings)
        retries.run_round(tests, is_last=is_last)
        if not any(ending.reported for ending in retries.endings[before:]):
            return False
        self._look()
        self._run_dependents()
        return True

    def _run_dependents(self) -> None:
        """One that has run may have flaked in turn, and have dependents of its own."""
        while waiting := self._prerequisites.waiting():
            self._say(f"Running {len(waiting):,} skipped again, after the tests that they may depend on.")
            self._prerequisites.run(waiting, self._limits.for_replays(self._job))

    def _look(self) -> None:
        if self._job.ledger.failed_in:
            self._leftovers.look()

    def _all_left(self) -> list[str]:
        self._leftovers.look()
        return self._leftovers.some()

    def _doubt_passes_after_leftovers(self) -> None:
        """Also a file from before the test can be the cause: an import or a fixture may have missed it."""
        if (flaky := self._job.flaky) and (left := ", ".join(self._leftovers.some())):
            reason = f"it passed only after the run had changed files in the project: {left}"
            for test in flaky:
                self._job.journal.record(events.Doubted(test, reason))

    def _replay(self) -> None:
        job, unreplayed = self._job, self._job.results.unreplayed
        if not unreplayed or job.sessions.interrupt.signal:
            return
        self._say(f"Replaying what ran before the {len(unreplayed):,} that passed on retry.")
        Replays(job, self._replayer, self._limits.for_replays(job)).run()
        if unreplayed:
            self._say(
                f"{len(unreplayed):,} could not be settled within the budget; --replay-budget raises it."
            )

    def _judge_gates(self, retries: Sequence[Ending]) -> None:
        """A plugin may judge a session only if its tests passed, or judge a few tests otherwise than all.

        So where one has objected to a retry alone, all tests that can pass run again.
        """
        job = self._job
        objected = {error.message for ending in retries for error in objections(ending)}
        if not job.flaky or objected <= {error.message for error in job.results.errors}:
            return
        self._say("Running all tests again, since a plugin has failed the session of a retry.")
        unfit = {*job.failing, *job.results.polluters}
        tests = tuple(test for test in job.tests if test not in unfit)
        ending = self._replayer.run(Selection(tests=tests), self._limits.for_replays(job)).ending
        job.fail(objections(ending))
        if ending.failures or ending.status is None:
            for test in job.flaky:
                reason = "a plugin failed the session of its retry, and no whole session passed"
                job.journal.record(events.Doubted(test, reason))
