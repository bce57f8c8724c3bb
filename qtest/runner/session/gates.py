"""Finds the failures of a session as a whole, such as too little coverage, whatever became of its tests."""

import re

from qtest.runner.session.ending import Ending
from qtest.triage.model.results import Error

WHERE = "session"
MAX_LINES = 5
CONTEXT_LINES = 12
_INTERRUPTED, _INTERNAL_ERROR, _NO_TESTS = 2, 3, 5
"""pytest's exit statuses."""
_VERDICT = re.compile(r"\W*(FAIL|FAILURE|ERROR)\b")
_COMPLAINT = re.compile(
    r"\b(fail(s|ed|ure)?|errors?|exceed(s|ed)|exit|unused|too (few|many))\b", re.IGNORECASE
)


def objections(ending: Ending) -> list[Error]:
    """The exit statuses that no test accounts for. Coverage is apart, since later sessions add to it."""
    found = [f"pytest ended with status {status} on a worker" for status in sorted(set(ending.objections))]
    explained = [None, 0, _NO_TESTS]
    if ending.disrupted or ending.stop_reason:
        explained += [_INTERRUPTED, _INTERNAL_ERROR]
    if ending.status not in explained:
        found.append(f"pytest exited with status {ending.status}")
    elif ending.concluded and ending.concluded.tests_failed and not (ending.failures or ending.disrupted):
        found.append("pytest exited with status 1")  # A plugin has reported a failure that is no test's.
    return [_described(message, ending) for message in found]


def _described(message: str, ending: Ending) -> Error:
    """With the lines that tell this gate from another, and its numbers from trunk's."""
    lines = list(filter(_VERDICT.match, ending.summary)) or list(filter(_COMPLAINT.search, ending.summary))
    said = "\n".join(line.strip() for line in lines[-MAX_LINES:])
    detail = "\n".join(ending.summary[-CONTEXT_LINES:]).strip() or ending.last_words
    return Error(f"{message}: {said}" if said else message, detail, WHERE)
