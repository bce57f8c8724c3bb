"""Accounts for each test of the base: it runs, was left out or removed on purpose, or is missing."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from qtest.triage.assess.census import is_whole, missing
from qtest.triage.assess.failures import is_unstable
from qtest.triage.assess.vanished import FileChanges, after_failure, vanished
from qtest.triage.config import Config, matches
from qtest.triage.history.baseline import Baseline
from qtest.triage.history.timeline import Roster
from qtest.triage.incidents.tally import Tally, executed, expected_failures
from qtest.triage.model.ids import is_module
from qtest.triage.model.report import Changes, Failure
from qtest.triage.model.results import Results
from qtest.triage.model.run import Job, Run


class BaseComparison:
    """``failures`` are the tests that are missing, and ``changes`` all that differs."""

    def __init__(
        self,
        run: Run,
        configs: Sequence[Tally],
        baselines: Mapping[str, Baseline],
        settings: Config,
        own_shard: bool,
    ) -> None:
        self._run, self._baselines, self._settings = run, baselines, settings
        self._present = [c for c in configs if any(each.job.conclusion != "skipped" for each in c.attempts)]
        self.failures: list[Failure] = []
        self.not_selected = self.nightly = 0
        self._added: list[tuple[str, str]] = []
        self._removed: list[tuple[str, str]] = []
        self._skipped: list[tuple[str, str]] = []
        self._fixed: list[tuple[str, str]] = []
        self._absent: list[str] = []
        for config in self._present:
            self._add_config(config)
        if not own_shard:
            self._add_absent_configs()

    @property
    def changes(self) -> Changes:
        return Changes(
            added=tuple(self._added),
            removed=tuple(self._removed),
            newly_skipped=tuple(self._skipped),
            absent_configs=tuple(self._absent),
            fixed=tuple(self._fixed),
        )

    def gone(self, config: Tally) -> set[str]:
        """The base's tests that the config no longer has. A part of it can tell only for changed files."""
        base = self._baselines[config.config].roster
        if not base:
            return set()
        absent = base.ran.difference(config.results.passed, config.results.tries)
        absent -= config.left_out(absent)
        if self._lists_all_its_tests(config):
            return absent
        troubled = self._baselines[config.config].troubled(absent)
        return set(filter(FileChanges(self._run, base, (), ()).touches, troubled))

    @cached_property
    def _running_anywhere(self) -> set[str]:
        return {test for config in self._present for test in executed(config.results)}

    @cached_property
    def _new_anywhere(self) -> set[str]:
        """The tests that run, and that the base had in no config."""
        rosters = (baseline.roster for baseline in self._baselines.values())
        return self._running_anywhere.difference(*(each.ran | each.skipped for each in rosters if each))

    def _lists_all_its_tests(self, config: Tally) -> bool:
        """A job that has handed in nothing goes by its own name, and may yet be part of a shared config."""
        is_shared = all(each.job.name != config.config for each in config.latest)
        hidden = any(each.hides_tests for each in config.latest) or (is_shared and self._has_unplaced_job)
        return is_whole(config) and not hidden

    @cached_property
    def _has_unplaced_job(self) -> bool:
        return any(
            each.hides_tests and not each.results and each.job.name == config.config
            for config in self._present
            if not self._baselines[config.config].commit
            for each in config.latest
        )

    def _add_config(self, config: Tally) -> None:
        baseline, results = self._baselines[config.config], config.results
        base = baseline.roster
        known = base.ran | base.skipped if base else set()
        left_out = config.left_out(known.union(test for test in results.deselected if "::" in test))
        self.not_selected += len(left_out)
        self.nightly += len(left_out & results.nightly)
        if not base or not baseline.commit or not self._lists_all_its_tests(config):
            return
        running = executed(results)
        skipped, xfailed = results.tries.keys() - running, expected_failures(results)
        gone = base.ran - running - left_out
        change = FileChanges(self._run, base, running, self._new_anywhere if gone else ())
        # An unstable job excuses its own failures, and not what is missing from its config.
        job = min((each.job for each in config.latest), key=lambda job: is_unstable(job, self._settings))
        lost = list(vanished(job, baseline.commit, gone, running, change))
        if config.has_roster and not results.expected:
            absent = gone - skipped - {each.test for each in lost}
            lost += after_failure(job, baseline.commit, absent, config.failed_tests, change)
        removed = known - running - skipped - left_out
        removed -= {*change.moved(removed), *(each.test for each in lost), *filter(is_module, removed)}
        newly_skipped = skipped & base.ran
        if base.xfailed is not None:
            newly_skipped |= (xfailed & base.ran) - base.xfailed
        if self._settings.block_removed_tests:
            lost += _blocked(job, removed & base.ran, "Removed")
            lost += _blocked(job, newly_skipped - {each.test for each in lost}, "Newly skipped")
        self.failures += lost
        for changes, tests in (
            (self._added, (running | skipped) - known),
            (self._removed, removed),
            (self._skipped, newly_skipped),
            (self._fixed, (base.failed & running) - xfailed - config.failed_tests - config.flaky_tests),
        ):
            changes += ((config.config, test) for test in sorted(tests))

    def _add_absent_configs(self) -> None:
        """Once no job can still turn out to be one of them, their classes that ran nowhere are missing."""
        present = {config.config for config in self._present}
        # Among the configs of older runs, only those count that ran beside the ones we compare with.
        compared = {self._baselines[name].commit for name in present}
        is_final = not any(each.hides_tests for config in self._present for each in config.latest)
        for name in sorted(self._baselines.keys() - present):
            baseline = self._baselines[name]
            is_optional = matches(name, *self._settings.optional_configs)
            if is_optional or not baseline.commit or not (baseline.is_exact or baseline.commit in compared):
                continue
            self._absent.append(name)
            if is_final and baseline.roster:
                self.failures += self._ran_nowhere(name, baseline.commit, baseline.roster)

    def _ran_nowhere(self, config: str, commit: str, base: Roster) -> Iterator[Failure]:
        running = self._running_anywhere
        gone = base.ran - running
        for other in self._present:
            gone -= other.left_out(gone)
        change = FileChanges(self._run, base, running, self._new_anywhere)
        return vanished(Job(config, config, "skipped", Results()), commit, gone, running, change)


def _blocked(job: Job, tests: Iterable[str], headline: str) -> list[Failure]:
    reason = "it ran on the base, and qtest.toml sets block_removed_tests"
    return [missing(job, test, headline, reason) for test in sorted(tests)]
