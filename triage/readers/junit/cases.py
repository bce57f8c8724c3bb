"""What one ``testcase`` element says: the tries of a test, and the error of each."""

import math
import re
from dataclasses import dataclass, field
from functools import lru_cache

from qtest.triage.model.results import Error, Outcome, Try
from qtest.triage.text import clean

FAILURE_TAGS = frozenset({"failure", "error"})
RETRY_TAGS = frozenset({"flakyFailure", "flakyError", "rerunFailure", "rerunError", "rerun"})
OUTPUT_TAGS = frozenset({"system-out", "system-err"})
TEXT_LIMIT = 8_000
"""Characters kept of one message, traceback or output: half from its start, half from its end."""

_NOT_RUN = frozenset(
    {"disabled", "notrun", "not_run", "skip", "skipped", "suppressed", "ignored", "pending", "untested"}
)
_FAILED = frozenset({"fail", "failed", "failure", "error", "errored", "broken", "crashed", "timeout"})
# CTest writes these as skips, although it fails the run for them.
_CTEST_FAILURES = ("Unable to find executable", "Required Files Missing", "Fixture dependency failed")
# Catch2 writes this skip beside the failures of a test that is allowed to fail.
_MAY_FAIL = "TEST_CASE tagged with !mayfail"

_PHASE = re.compile(r'failed on (setup|teardown) with "(.*)"', re.DOTALL)
_SUBTEST_TOTAL = re.compile(r"contains \d+ failed subtests?")
_WORKER_CRASH = re.compile(r"worker '\w+' crashed while running")
_RAISED = re.compile(r"^(?:E +)?((?:\w+\.)*\w*(?:Error|Exception)\b.*)", re.MULTILINE)


@dataclass(slots=True)
class Child:
    """A child element. Text nested inside it, such as surefire's ``stackTrace``, counts as its own."""

    tag: str
    attributes: dict[str, str]
    text: str = ""


@dataclass(slots=True)
class CaseElement:
    attributes: dict[str, str]
    children: list[Child] = field(default_factory=list)


@lru_cache(maxsize=2**14)  # Equal durations share one object, too.
def seconds(text: str) -> float:
    """A duration in any locale's spelling. Only planning uses it, so nonsense counts as zero."""
    try:
        value = float(text.replace(",", "" if "." in text else "."))
    except ValueError:
        return 0.0
    return value if math.isfinite(value) and value > 0 else 0.0


def error_of(child: Child, output: str = "") -> Error:
    """The failure that ``child`` describes. ``output`` stands in for a missing traceback."""
    message = clean(child.attributes.get("message", ""), TEXT_LIMIT).strip()
    detail = (clean(child.text, TEXT_LIMIT) if child.text.strip() else output).strip("\n").rstrip()
    where = ""
    if phase := _PHASE.fullmatch(message):
        where, message = phase.groups()
    elif message == "collection failure":
        where, message = "collection", ""
    # Some runners put the whole traceback where the message belongs.
    if not message or message.startswith("Traceback (most") or "\nE   " in message:
        source = message or detail
        message = (_RAISED.findall(source) or [source])[-1].strip()
    kind = clean(child.attributes.get("type", ""), TEXT_LIMIT)
    if kind and kind.rpartition(".")[2] not in message.partition("\n")[0]:
        message = f"{kind}: {message}" if message else kind
    return Error(message, detail, where)


def _failed(errors: list[Error], duration: float, output: str) -> Try:
    errors = [error for error in errors if not _SUBTEST_TOTAL.fullmatch(error.message)] or errors
    outcome = Outcome.CRASHED if _WORKER_CRASH.match(errors[0].message) else Outcome.FAILED
    return Try(outcome, duration, tuple(errors), output=output)


@lru_cache(maxsize=256)  # Many tests are skipped for few reasons.
def _reason(text: str) -> str:
    return clean(text, TEXT_LIMIT).strip()


def skipped_try(child: Child, duration: float) -> Try:
    reason = _reason(child.attributes.get("message") or child.text)
    if reason.startswith(_CTEST_FAILURES):
        return Try(Outcome.FAILED, duration, (Error(reason),))
    expected = "xfail" in child.attributes.get("type", "").lower()
    return Try(Outcome.XFAILED if expected else Outcome.SKIPPED, duration, reason=reason)


def _final_try(case: CaseElement) -> Try:
    duration = seconds(case.attributes.get("time", ""))
    failures = [child for child in case.children if child.tag in FAILURE_TAGS]
    skips = [child for child in case.children if child.tag == "skipped"]
    marks = {case.attributes.get("status", "").lower(), case.attributes.get("result", "").lower()}
    if not failures and marks & _FAILED:
        failures = [Child("failure", {})]
    if failures and any(child.attributes.get("message") == _MAY_FAIL for child in skips):
        return Try(Outcome.XFAILED, duration, reason=_MAY_FAIL)
    if failures:
        output = "\n".join(child.text for child in case.children if child.tag in OUTPUT_TAGS).strip()
        output = clean(output, TEXT_LIMIT)
        return _failed([error_of(child, output) for child in failures], duration, output)
    if skips:
        return skipped_try(skips[0], duration)
    if not_run := marks & _NOT_RUN:
        return Try(Outcome.SKIPPED, duration, reason=min(not_run))
    return Try(Outcome.PASSED, duration)


def tries_of(case: CaseElement) -> list[Try]:
    """The tries of one element, in the order in which they ran."""
    final = _final_try(case)
    retries = [child for child in case.children if child.tag in RETRY_TAGS]
    if not retries:
        return [final]
    failed = [_failed([error_of(child)], seconds(child.attributes.get("time", "")), "") for child in retries]
    # Surefire writes rerunFailure only for a test that never passed, after its first failure.
    if retries[0].tag in ("rerunFailure", "rerunError"):
        return [final, *failed] if final.outcome.failing else failed
    return [*failed, final]
