"""Compares the tests of a run with those of its base."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from qtest.triage.assess.census import is_whole
from qtest.triage.assess.vanished import ChangedFiles, ran, vanished
from qtest.triage.config import Config
from qtest.triage.history.baseline import Baseline
from qtest.triage.incidents.tally import Tally
from qtest.triage.model.report import Changes, Failure
from qtest.triage.model.results import Results
from qtest.triage.model.run import Job, Run


class Comparison:
    """``failures`` are the classes that vanished, ``changes`` all that differs."""

    def __init__(self, run: Run, optional_configs: Sequence[str]) -> None:
        self._changed = ChangedFiles(run.changed_files)
        self._optional = optional_configs
        self.failures: list[Failure] = []
        self._added: list[tuple[str, str]] = []
        self._removed: list[tuple[str, str]] = []
        self._skipped: list[tuple[str, str]] = []
        self._absent: list[str] = []

    @property
    def changes(self) -> Changes:
        return Changes(tuple(self._added), tuple(self._removed), tuple(self._skipped), tuple(self._absent))

    def add_config(self, config: Tally, baseline: Baseline) -> None:
        """Compare a config whose jobs all gave their signal."""
        base = baseline.roster()
        if not base or not baseline.commit or not (base.ran or base.skipped):
            return
        running = ran(config.results)
        skipped = config.results.tries.keys() - running
        self.failures += vanished(config.latest[0].job, base, baseline.commit, running, self._changed)
        for changes, tests in (
            (self._added, (running | skipped) - base.ran - base.skipped),
            (self._removed, (base.ran | base.skipped) - running - skipped),
            (self._skipped, skipped & base.ran),
        ):
            changes += ((config.config, test) for test in sorted(tests))

    def add_absent(self, baselines: Mapping[str, Baseline], present: Sequence[Tally], *, final: bool) -> None:
        """Note the configs that only the base ran. Once ``final``, classes that ran nowhere are missing."""
        absent = {
            name: baseline
            for name, baseline in baselines.items()
            if not any(fnmatchcase(name, pattern) for pattern in self._optional)
        }
        self._absent += absent
        running = {test for config in present for test in ran(config.results)} if absent and final else set()
        for name, baseline in absent.items():
            if final and (base := baseline.roster()) and baseline.commit:
                ghost = Job(name, name, "skipped", Results())
                self.failures += vanished(ghost, base, baseline.commit, running, self._changed)


def compare(
    run: Run, configs: Sequence[Tally], baselines: dict[str, Baseline], settings: Config, own_shard: bool
) -> Comparison:
    comparison = Comparison(run, settings.optional_configs)
    present = [c for c in configs if any(each.job.conclusion != "skipped" for each in c.attempts)]
    lost = {config.config for config in present if any(each.is_lost for each in config.latest)}
    for config in present:
        if config.config not in lost and is_whole(config):
            comparison.add_config(config, baselines[config.config])
    if not own_shard:
        # Among the configs of older runs, only those count that ran beside the ones we compare with.
        compared = {baselines[config.config].commit for config in present} - {None}
        others = sorted(baselines.keys() - {config.config for config in present})
        absent = [name for name in others if baselines[name].is_exact or baselines[name].commit in compared]
        comparison.add_absent({name: baselines[name] for name in absent}, present, final=not lost)
    return comparison
