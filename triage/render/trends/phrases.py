"""The words that the text and the page of a history have in common."""

from collections.abc import Sequence

from qtest.triage.history.trends import Flaky
from qtest.triage.render.trends.overview import Broken, Due
from qtest.triage.wording import count


def by_range(broken: Sequence[Broken]) -> list[list[Broken]]:
    """The tests that broke in the same commits, the latest breakage first."""
    groups: dict[tuple[str | None, str], list[Broken]] = {}
    for row in broken:
        groups.setdefault((row.last_good, row.first_bad), []).append(row)
    return sorted(groups.values(), key=lambda rows: rows[0].runs)


def rate(flaky: Flaky) -> str:
    low, high = flaky.interval
    return f"{flaky.rate:.1%} ({low:.1%} to {high:.1%})"


def expiry(due: Due) -> str:
    if due.days_left < 0:
        return f"expired {count(-due.days_left, 'day')} ago"
    return f"{count(due.days_left, 'day')} left" if due.days_left else "last day"


def last_failure(due: Due) -> str:
    if due.runs_since_failure is None:
        return "not in this history"
    return f"{count(due.runs_since_failure, 'run')} ago" if due.runs_since_failure else "in the latest run"
