"""The totals of a run: outcomes, and skips by reason and backend."""

from collections import Counter
from collections.abc import Sequence

from qtest.triage.assess.grouping import backend_of
from qtest.triage.incidents.tally import Tally
from qtest.triage.model.report import Counts, Skips
from qtest.triage.model.results import Outcome

_NOT_RUN = frozenset({Outcome.SKIPPED, Outcome.XFAILED})


def count_tests(configs: Sequence[Tally]) -> tuple[Counts, tuple[Skips, ...]]:
    """An expected failure counts as skipped, since it shows nothing to work."""
    total = failed = flaky = 0
    skips: Counter[tuple[str, str]] = Counter()
    for config in configs:
        results = config.results
        total += len(results)
        flaky += sum(1 for incident in config.incidents if incident.test and incident.passed_on)
        failed += sum(1 for incident in config.incidents if incident.test and not incident.passed_on)
        for test, tries in results.tries.items():
            if _NOT_RUN.issuperset([attempt.outcome for attempt in tries]):
                reason = tries[-1].reason.partition("\n")[0] or "no reason given"
                expected = "expected to fail: " if tries[-1].outcome is Outcome.XFAILED else ""
                skips[expected + reason, backend_of(test, results.labels.get(test, {}))] += 1
    counts = Counts(total, total - failed - flaky - skips.total(), failed, flaky, skips.total())
    return counts, tuple(Skips(reason, backend, count) for (reason, backend), count in skips.most_common())
