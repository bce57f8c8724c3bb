"""Shows failures with one cause as one group, with what sets them apart from the tests that passed."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, compress, repeat

from qtest.triage.incidents.signature import signature
from qtest.triage.incidents.tally import Tally
from qtest.triage.model.ids import split
from qtest.triage.model.report import Failure, Group, Verdict

# Reports from plain pytest carry no labels, but a backend ends its tests' names.
_ENDINGS = ("_x86", "_fbgemm", "_qnnpack", "_onednn", "_cuda")
_CASE = re.compile(r"\*(?:[_:.]*\*)+|(?<=sample )\[.*?\](?=:)")
_WORD = re.compile(r"([A-Za-z\d]+)")


def backend_of(test: str, labels: dict[str, str]) -> str:
    return labels.get("backend") or (test.rpartition("_")[2] if test.endswith(_ENDINGS) else "")


def _cause(failure: Failure) -> tuple[str, str]:
    """The signature, less what only names the case: a sample, and words from the test's name."""
    kind, colon, rest = failure.signature.partition(":")
    own = set(_WORD.findall(split(failure.test or "")[1]))
    rest = "".join(["*" if part in own else part for part in _WORD.split(rest)])
    text = kind + colon + _CASE.sub("*", rest)
    # A bare assert says next to nothing, so there the statement has to agree as well.
    return text, signature(failure.error).statement if failure.error and text.startswith("assert ") else ""


def _only(values: Iterable[str]) -> str:
    """The one value that they all have, if there is one."""
    first, *others = set(values)
    return "" if others else first


class _Population:
    """All tests of the run. A trait that every test has is not worth saying."""

    def __init__(self, configs: Sequence[Tally]) -> None:
        self._results = {config.config: config.results for config in configs}

    def _tests(self) -> Iterator[str]:
        return chain.from_iterable(chain(each.tries, each.passed) for each in self._results.values())

    @cached_property
    def _labels(self) -> dict[str, set[str]]:
        values: dict[str, set[str]] = defaultdict(set)
        for results in self._results.values():
            for labels in results.labels.values():
                for name, value in labels.items():
                    values[name].add(value)
        return values

    @cached_property
    def _has_several_backends(self) -> bool:
        first = next(compress(self._tests(), map(str.endswith, self._tests(), repeat(_ENDINGS))), "")
        others = tuple(ending for ending in _ENDINGS if not first.endswith(ending))
        return len(self._labels["backend"]) > 1 or any(map(str.endswith, self._tests(), repeat(others)))

    def _labels_of(self, failure: Failure) -> dict[str, str]:
        results = self._results.get(failure.job.config)
        return results.labels.get(failure.test or "", {}) if results is not None else {}

    def shared(self, failures: Sequence[Failure]) -> Iterator[str]:
        if len(failures) < 2:
            return
        tests = [(failure.test or "", self._labels_of(failure)) for failure in failures]
        if (backend := _only(backend_of(*each) for each in tests)) and self._has_several_backends:
            yield f"only on {backend}"
        if (op := _only(labels.get("op", "") for _, labels in tests)) and len(self._labels["op"]) > 1:
            yield f"only for {op}"
        if (config := _only(failure.job.config for failure in failures)) and len(self._results) > 1:
            yield f"only in {config}"
        owner = _only(split(test)[0] for test, _ in tests)
        if owner and not all(map(str.startswith, self._tests(), repeat(f"{owner}::"))):
            yield f"all in {owner}"


def group(failures: Iterable[Failure], configs: Sequence[Tally]) -> tuple[Group, ...]:
    """Ordered by verdict, then the largest first."""
    by_cause: dict[object, list[Failure]] = defaultdict(list)
    for failure in failures:
        by_cause[failure.verdict, failure.confirmed, bool(failure.warning), _cause(failure)].append(failure)
    order = list(Verdict)
    ranked = sorted(by_cause.values(), key=lambda alike: (order.index(alike[0].verdict), -len(alike)))
    population = _Population(configs)
    return tuple(Group(tuple(alike), tuple(population.shared(alike))) for alike in ranked)
