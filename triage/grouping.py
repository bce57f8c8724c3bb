"""Shows failures with one cause as one group, with what sets them apart from the tests that passed."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from triage.ids import split
from triage.report import Failure, Group, Verdict
from triage.signature import signature
from triage.tally import Tally

# Reports from plain pytest carry no labels, but a backend ends its tests' names.
_BACKEND = re.compile(r"_(x86|fbgemm|qnnpack|onednn|cuda)$")
_WORD = re.compile(r"[A-Za-z\d]+")
_FACETS = {"backend": "only on {}", "op": "only for {}", "config": "only in config {}", "class": "all in {}"}


def backend_of(test: str, labels: dict[str, str]) -> str:
    return labels.get("backend") or ((named := _BACKEND.search(test)) and named[1]) or ""


def _facet(name: str, test: str, labels: dict[str, str], config: str) -> str:
    if name == "backend":
        return backend_of(test, labels)
    return {"config": config, "class": split(test)[0]}.get(name) or labels.get(name, "")


def _cause(failure: Failure) -> tuple[str, str]:
    """The signature, less the words that it takes from the test's name: the operator, dtype or backend."""
    kind, colon, rest = failure.signature.partition(":")
    own = set(_WORD.findall(split(failure.test or "")[1]))
    text = kind + colon + _WORD.sub(lambda word: "*" if word[0] in own else word[0], rest)
    # A bare assert says next to nothing, so there the statement has to agree as well.
    errors = [error for attempt in failure.tries for error in attempt.errors]
    return text, signature(errors[-1]).statement if errors and text.startswith("assert ") else ""


class _Population:
    """All tests of the run, to tell whether a shared trait is worth saying."""

    def __init__(self, configs: Sequence[Tally]) -> None:
        self._configs = {config.config: config for config in configs}
        self._varies: dict[str, bool] = {}

    def facet(self, name: str, failure: Failure) -> str:
        config = self._configs.get(failure.job.config)
        labels = config.results.labels.get(failure.test or "", {}) if config else {}
        return _facet(name, failure.test or "", labels, failure.job.config)

    def varies(self, name: str) -> bool:
        if name not in self._varies:
            values = filter(None, self._values(name))
            first = next(values, None)
            self._varies[name] = any(value != first for value in values)
        return self._varies[name]

    def _values(self, name: str) -> Iterator[str]:
        for config in self._configs.values():
            results = config.results
            for test in chain(results.tries, results.passed):
                yield _facet(name, test, results.labels.get(test, {}), config.config)

    def shared(self, failures: Sequence[Failure]) -> Iterator[str]:
        if len(failures) < 2:
            return
        for name, phrase in _FACETS.items():
            value, *others = {self.facet(name, failure) for failure in failures}
            if value and not others and self.varies(name):
                yield phrase.format(value)


def group(failures: Iterable[Failure], configs: Sequence[Tally]) -> tuple[Group, ...]:
    """Ordered by verdict, then the largest first."""
    by_cause: dict[object, list[Failure]] = defaultdict(list)
    for failure in failures:
        by_cause[failure.verdict, failure.confirmed, bool(failure.warning), _cause(failure)].append(failure)
    order = list(Verdict)
    ranked = sorted(by_cause.values(), key=lambda alike: (order.index(alike[0].verdict), -len(alike)))
    population = _Population(configs)
    return tuple(Group(tuple(alike), tuple(population.shared(alike))) for alike in ranked)
