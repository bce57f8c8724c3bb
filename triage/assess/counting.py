"""The totals of a run: outcomes, and skips by reason and backend."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import StrEnum

from qtest.triage.assess.grouping import backend_of
from qtest.triage.incidents.tally import Tally
from qtest.triage.model.report import Counts, Skips
from qtest.triage.model.results import UNRUN


class Ending(StrEnum):
    """What all tries of a test add up to."""

    PASSED = "passed"
    FAILED = "failed"
    FLAKY = "flaky"
    SKIPPED = "skipped"
    XFAILED = "xfailed"


def endings(config: Tally) -> dict[str, Ending]:
    """Those of the tests that did not simply pass."""
    found = {
        test: Ending(tries[-1].outcome)
        for test, tries in config.results.tries.items()
        if UNRUN.issuperset([attempt.outcome for attempt in tries])
    }
    found |= {each.test: Ending.FLAKY for each in config.incidents if each.test and each.passed_on}
    return found | {each.test: Ending.FAILED for each in config.incidents if each.test and not each.passed_on}


def counts_of(tests: Counter[Ending]) -> Counts:
    """An expected failure counts among the skipped, since it shows nothing to work."""
    return Counts(
        total=tests.total(),
        passed=tests[Ending.PASSED],
        failed=tests[Ending.FAILED],
        flaky=tests[Ending.FLAKY],
        skipped=tests[Ending.SKIPPED] + tests[Ending.XFAILED],
        expected_failures=tests[Ending.XFAILED],
    )


def count_tests(configs: Sequence[Tally]) -> tuple[Counts, tuple[Skips, ...]]:
    tests: Counter[Ending] = Counter()
    not_run: dict[tuple[str, str, Ending], list[str]] = defaultdict(list)
    for config in configs:
        results, ended = config.results, endings(config)
        tests.update(ended.values())
        tests[Ending.PASSED] += len(results) - len(ended)
        for test, ending in ended.items():
            if ending in (Ending.SKIPPED, Ending.XFAILED):
                reason = results.tries[test][-1].reason.partition("\n")[0] or "no reason given"
                not_run[reason, backend_of(test, results.labels.get(test, {})), ending].append(test)
    skips = [
        Skips(reason, backend, len(names), tuple(names), expected=ending is Ending.XFAILED)
        for (reason, backend, ending), names in not_run.items()
    ]
    return counts_of(tests), tuple(sorted(skips, key=lambda each: -each.count))
