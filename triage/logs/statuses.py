"""Finds the exit statuses that failed tests or findings do not account for, however well those are known."""

import re

from qtest.triage.logs.failed_tests.ledger import Ledger
from qtest.triage.logs.hits import Hit
from qtest.triage.logs.rules import Rank
from qtest.triage.model.findings import Cause

_STATUS = re.compile(r"(?:code|status|with) (\d+)\b")
_RECIPE_STATUS = re.compile(r"^\w*make(?:\[\d+\])?: \*\*\* \[.*\] Error (\d+)$")
_BY_SIGNAL = frozenset({124, 132, 134, 136, 137, 139, 143})


def beyond_the_tests(best: Hit, hits: list[Hit], ledger: Ledger) -> list[Hit]:
    own = [hit for hit in hits if hit.step is best.step]
    if best.cause not in (Cause.TEST, Cause.LINT) or any(
        hit.cause in (Cause.CRASH, Cause.TIMEOUT) for hit in own
    ):
        return []
    for rule in dict.fromkeys(hit.rule for hit in own if hit.rule.exits == "part"):
        parts = [hit for hit in own if hit.rule is rule]
        if 0 < ledger.failed_sessions < len(parts):
            return parts[-1:]
    for position, hit in enumerate(own):
        status = (_STATUS if hit.rank is Rank.EXIT else _RECIPE_STATUS).search(hit.line.text)
        if status and not _is_usual(int(status[1]), own[:position], ledger):
            return [hit]
    return []


def _is_usual(status: int, earlier: list[Hit], ledger: Ledger) -> bool:
    """Python's test runners exit with 1, unless they were stopped or a tool such as make follows."""
    summaries = [hit.rule for hit in earlier if hit.rank is Rank.SUMMARY]
    if summaries and summaries[-1].exits == "one" and not ledger.stopped:
        return status == 1
    return status not in _BY_SIGNAL
