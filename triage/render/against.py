"""How a run differs from the one that it is judged against, beyond its tests: environments and defects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from qtest.triage.assess.counting import Ending, endings
from qtest.triage.incidents.tally import Tally, tally
from qtest.triage.model.report import Report
from qtest.triage.model.run import Run
from qtest.triage.render.engines import ANY, MetDefect, defect_ids, defects_met

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Differences:
    environment: dict[str, tuple[str, str]]
    """Per fact, such as ``torch`` or ``cpu``: before and now."""
    came: list[MetDefect]
    went: list[MetDefect]

    @property
    def defects(self) -> dict[str, list[MetDefect]]:
        return {kind: some for kind, some in {"came": self.came, "went": self.went}.items() if some}


def differences(report: Report) -> Differences | None:
    if report.against is None:
        return None
    before, now = _environment(report.against), _environment(report.run)
    old, new = tally(report.against), tally(report.run)
    return Differences(
        {fact: (before.get(fact, UNKNOWN), now.get(fact, UNKNOWN)) for fact in before | now},
        came=_only_in(new, old),
        went=_only_in(old, new),
    )


def _environment(run: Run) -> dict[str, str]:
    """Where jobs differ, all their values."""
    values: dict[str, set[str]] = {}
    for job in run.jobs:
        for fact, value in job.results.environment.items():
            values.setdefault(fact, set()).add(value)
    return {fact: ", ".join(sorted(each)) for fact, each in values.items()}


def _only_in(one: Sequence[Tally], other: Sequence[Tally]) -> list[MetDefect]:
    """The defects that ``other`` is shown to lack on a backend: a test that met one passes there without it.

    A test that did not run, or that fails in another way, shows nothing.
    """
    passed: dict[str, set[str]] = {}
    for config in other:
        passed[config.config] = {*config.results.passed, *config.results.tries} - {
            test for test, ending in endings(config).items() if ending is not Ending.FLAKY
        }
    there = defects_met(other)
    lacking: dict[str, set[str]] = {}
    for config in one:
        for test, labels in config.results.labels.items():
            backend = labels.get("backend", ANY)
            for name in defect_ids(labels) if test in passed.get(config.config, ()) else ():
                if name not in there or backend not in there[name].backends:
                    lacking.setdefault(name, set()).add(backend)
    return [replace(met, backends=lacking[name]) for name, met in defects_met(one).items() if name in lacking]
