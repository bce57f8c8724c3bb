"""A run by engine: what its tests came to, and which known defects they met."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from qtest.triage.assess.counting import Ending, counts_of, endings
from qtest.triage.incidents.tally import Tally, tally
from qtest.triage.model.report import Counts
from qtest.triage.model.results import KnownDefect
from qtest.triage.model.run import Run

SERIOUS = ("silent wrong result", "crash")
UNRATED = "known defect"
"""For a defect that the run names without its record."""
LIMIT = "stated limit"
SEVERITIES = (*SERIOUS, UNRATED, "refusal", LIMIT)
"""From worst to mildest."""
ANY = "any"
"""Stands for the backend of a test that has none."""


@dataclass(eq=False)
class MetDefect:
    record: KnownDefect
    rank: int = 0
    """Its place among all that the run met, by which a page refers to it."""
    tests: int = 0
    backends: set[str] = field(default_factory=set)

    @property
    def severity(self) -> str:
        return self.record.severity if self.record.severity in SEVERITIES else UNRATED

    @property
    def where(self) -> str:
        return ", ".join(sorted(self.backends))


@dataclass(frozen=True)
class Engine:
    name: str
    counts: Counts
    defects: list[MetDefect]


def labelled(run: Run) -> list[Tally]:
    """The run's configs, or none if no test has a label. That spares a plain project the adding up."""
    return tally(run) if any(job.results.labels for job in run.jobs) else []


def defect_ids(labels: dict[str, str]) -> list[str]:
    return labels.get("known_defect", "").replace(",", " ").split()


def defects_met(configs: Iterable[Tally]) -> dict[str, MetDefect]:
    """By id: the worst first, and among equals those that most tests met."""
    met: dict[str, MetDefect] = {}
    for config in configs:
        for labels in config.results.labels.values():
            for name in defect_ids(labels):
                if name not in met:
                    met[name] = MetDefect(config.results.defects.get(name, KnownDefect(name)))
                met[name].tests += 1
                met[name].backends.add(labels.get("backend", ANY))
    order = sorted(met, key=lambda name: (SEVERITIES.index(met[name].severity), -met[name].tests, name))
    return {name: replace(met[name], rank=rank) for rank, name in enumerate(order)}


def engines(configs: Sequence[Tally]) -> list[Engine]:
    """Their counts add up to the run's. None if no test names a backend or a defect.

    A defect that was met without a backend is present on every engine.
    """
    tests: dict[str, Counter[Ending]] = defaultdict(Counter)
    for config in configs:
        results, ended = config.results, endings(config)
        for test in (*results.passed, *results.tries):
            tests[results.labels.get(test, {}).get("backend", ANY)][ended.get(test, Ending.PASSED)] += 1
    defects = defects_met(configs).values()
    if tests.keys() <= {ANY} and not defects:
        return []
    return [
        Engine(name, counts_of(tests[name]), [each for each in defects if each.backends & {name, ANY}])
        for name in sorted(tests, key=lambda name: (name == ANY, name))
    ]
