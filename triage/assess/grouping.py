"""Shows failures with one cause as one group, with what sets them apart from the tests that passed."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, repeat

from qtest.triage.incidents.signature import signature
from qtest.triage.incidents.tally import Tally
from qtest.triage.model.ids import file_of, reproduce, split
from qtest.triage.model.report import Failure, Group, Verdict

# Reports from plain pytest carry no labels, but a backend ends its tests' names.
_ENDINGS = ("_x86", "_fbgemm", "_qnnpack", "_onednn", "_cuda")
_WORD = re.compile(r"([A-Za-z\d]+)")
_STARS = re.compile(r"\*(?:[_:.]*\*)+")
# How the operator suites begin a failure. The numbers that follow belong to the sample, not to the cause.
_SAMPLE = re.compile(r"\w+: (?P<operator>\S+) on \w+, sample \[.*?\]: ")
_LONGEST_COMMAND = 1500


def backend_of(test: str, labels: dict[str, str]) -> str:
    return labels.get("backend") or (test.rpartition("_")[2] if test.endswith(_ENDINGS) else "")


def _error(failure: Failure) -> Hashable:
    """What is equal for failures that surely have one cause: the same error, or the same broken operator."""
    if not failure.signature:
        return id(failure)
    if sample := _SAMPLE.match(failure.signature):
        return sample["operator"]
    return failure.signature, failure.values, _statement(failure)


def _cause(alike: Sequence[Failure]) -> Hashable:
    """Their error, less the words that it shares with their names. Those only say which case met it."""
    first = min(alike, key=lambda failure: failure.signature)
    if not first.signature:
        return id(first)
    if sample := _SAMPLE.match(first.signature):
        return ("sample", first.signature[sample.end() :])
    own = set.intersection(*(set(_WORD.findall(split(failure.test or "")[1])) for failure in alike))
    kind, colon, rest = first.signature.partition(":")
    rest = "".join(["*" if part in own else part for part in _WORD.split(rest)])
    return kind + colon + _STARS.sub("*", rest), first.values, _statement(first)


def _statement(failure: Failure) -> str:
    """A bare assert says next to nothing, so there the statement has to agree as well."""
    is_bare = failure.signature.startswith("assert ")
    return signature(failure.error, whole=False).statement if failure.error and is_bare else ""


def _command(failures: Sequence[Failure]) -> str:
    """One that runs them all if pytest can and it stays readable, and otherwise that of the first."""
    first = failures[0]
    words = first.job.results.rerun_command
    tests = list(dict.fromkeys(failure.test or "" for failure in failures))
    if sum(map(len, tests)) > _LONGEST_COMMAND or not all(file_of(test).endswith(".py") for test in tests):
        return first.reproduce
    if any(failure.reproduce != reproduce(failure.test or "", words) for failure in failures):
        return first.reproduce
    return reproduce(tests[-1], words, after=tests[:-1])


def _only(values: Iterable[str]) -> str:
    """The one value that they all have, if there is one."""
    first, *others = set(values)
    return "" if others else first


class _Population:
    """All tests of the run. A trait that every test has is not worth saying."""

    def __init__(self, configs: Sequence[Tally]) -> None:
        self._results = {config.config: config.results for config in configs if config.results}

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
        if len(self._labels["backend"]) > 1:
            return True
        first = next((test for test in self._tests() if test.endswith(_ENDINGS)), "")
        others = tuple(ending for ending in _ENDINGS if not first.endswith(ending))
        return any(map(str.endswith, self._tests(), repeat(others)))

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
    by_error: dict[Hashable, list[Failure]] = defaultdict(list)
    for failure in failures:
        by_error[_ruling(failure), _error(failure)].append(failure)
    by_cause: dict[Hashable, list[Failure]] = defaultdict(list)
    for alike in by_error.values():
        by_cause[_ruling(alike[0]), _cause(alike)] += alike
    order = list(Verdict)
    ranked = sorted(by_cause.values(), key=lambda alike: (order.index(alike[0].verdict), -len(alike)))
    population = _Population(configs)
    return tuple(Group(tuple(alike), tuple(population.shared(alike)), _command(alike)) for alike in ranked)


def _ruling(failure: Failure) -> Hashable:
    return failure.verdict, failure.status, failure.confirmed, bool(failure.warning)
