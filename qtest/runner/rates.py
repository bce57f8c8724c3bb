"""What ``--repeat`` found: how often each test failed."""

from collections import Counter
from collections.abc import Iterator

from qtest.triage.history.trends import wilson_interval
from qtest.triage.model.results import Outcome, Results
from qtest.triage.wording import count

MAX_NAMED_PASSES = 20


def rates(results: Results) -> Iterator[str]:
    """A line for each test, the most failures first. Many that never failed share one."""
    tallies = {}
    for test in (*results.passed, *results.tries):
        outcomes = [each.outcome for each in results.tries_of(test)]
        failed = sum(outcome.failing for outcome in outcomes)
        if ran := failed + outcomes.count(Outcome.PASSED):
            tallies[test] = failed, ran
    steady = Counter(ran for failed, ran in tallies.values() if not failed)
    are_many = steady.total() > MAX_NAMED_PASSES
    for test, (failed, ran) in sorted(tallies.items(), key=lambda pair: -pair[1][0]):
        if failed or not are_many:
            yield f"{test} failed {_rate(failed, ran)}"
    if are_many:
        for ran, tests in steady.items():
            yield f"{count(tests, 'test')} each failed {_rate(0, ran)}"


def _rate(failed: int, ran: int) -> str:
    low, high = wilson_interval(failed, ran)
    return f"{failed} of {ran} (95% interval: {low:.1%} to {high:.1%})"
