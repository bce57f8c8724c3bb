"""Writes one job's results as JUnit, in the dialect of Maven Surefire, which has room for retries.

A test is one ``testcase``. If it passed in the end, each failed try is a ``flakyFailure``; otherwise
its first try has a ``failure`` for each error, and each later try is a ``rerunFailure``. What never
ran is an ``error``, so that no reader takes an incomplete run for a green one.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import junitparser
from junitparser import xunit2
from junitparser.junitparser import FinalResult

from qtest.triage.model.ids import split
from qtest.triage.model.results import Error, Outcome, Results, Try, still_fails

Subtests = Mapping[str, Sequence[tuple[str, str]]]

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class _RerunFailure(xunit2.RerunFailure):
    time = junitparser.FloatAttr()


class _FlakyFailure(xunit2.FlakyFailure):
    time = junitparser.FloatAttr()


class _Case(xunit2.TestCase):
    file = junitparser.Attr()

    def __init__(self, test: str, seconds: float = 0.0) -> None:
        test = _xml(test)
        owner, name = split(test)
        file, *classes = (owner or test).split("::")
        classname = ".".join((file.removesuffix(".py").replace("/", "."), *classes)) if owner else ""
        super().__init__(name, classname, round(seconds, 3))
        self.file = file
        self.seconds = seconds
        self.ending: type[FinalResult] | None = None

    def end_with(self, ending: type[FinalResult], *errors: Error, kind: str | None = None) -> None:
        results = [ending(_message(error), kind) for error in errors]
        for result, error in zip(results, errors, strict=True):
            result.text = _xml(error.detail)
        self.result, self.ending = results, ending


def write_junit(path: Path, job: str, results: Results, subtests: Subtests) -> None:
    """``subtests`` gives the label and outcome of each, per test. They become properties."""
    cases = list(_cases(results, subtests))
    # Readers know by this name that a class name is a dotted path to a Python file.
    root, suite = xunit2.JUnitXml(_xml(job)), xunit2.TestSuite("pytest")
    suite.extend(cases)
    root.append(suite)
    # junitparser's own statistics would count a test once for each of its errors.
    endings, seconds = Counter(case.ending for case in cases), sum(case.seconds for case in cases)
    for element in (root, suite):
        element.tests = len(cases)
        element.failures = endings[junitparser.Failure]
        element.errors = endings[junitparser.Error]
        element.skipped = endings[junitparser.Skipped]
        element.time = round(seconds, 3)
    root.write(str(path))


def _cases(results: Results, subtests: Subtests) -> Iterator[_Case]:
    for test in (*results.passed, *results.tries):
        tries = results.tries_of(test)
        case = _Case(test, sum(attempt.duration for attempt in tries))
        for name, value in _properties(test, results, subtests):
            case.add_property(_xml(name), _xml(value))
        if test in results.held_back:
            case.end_with(junitparser.Error, Error(f"Missing: {results.held_back[test]}"))
        elif test in results.tries:
            _add_tries(case, tries, order_dependent=test in results.polluters)
        yield case
    for test in sorted(results.unreported()):
        yield _error_case(test, Error("Missing: the test never reported a result"))
    problems = [*results.errors, *(Error(f"Incomplete: {gap}") for gap in results.gaps)]
    for number, error in enumerate(problems, 1):
        yield _error_case(f"qtest::problem_{number}", error)


def _error_case(test: str, error: Error) -> _Case:
    case = _Case(test)
    case.end_with(junitparser.Error, error)
    return case


def _properties(test: str, results: Results, subtests: Subtests) -> Iterator[tuple[str, str]]:
    yield from results.labels.get(test, {}).items()
    for label, outcome in subtests.get(test, ()):
        yield f"subtest {label}", outcome
    for polluter in results.polluters.get(test, ()):
        yield "polluter", polluter
    if test in results.leaks:
        yield "leak", results.leaks[test]
    if len(tries := results.tries.get(test, ())) > 1:
        yield "tries", " ".join(attempt.outcome for attempt in tries)


def _add_tries(case: _Case, tries: Sequence[Try], *, order_dependent: bool) -> None:
    failed = [attempt for attempt in tries if attempt.outcome.failing]
    if not failed:
        if (last := tries[-1]).outcome is not Outcome.PASSED:
            kind = "pytest.xfail" if last.outcome is Outcome.XFAILED else "pytest.skip"
            case.end_with(junitparser.Skipped, Error(last.reason), kind=kind)
    elif still_fails(tries) or order_dependent:
        first, *later = failed
        case.end_with(junitparser.Failure, *(first.errors or [Error("")]), kind=first.outcome)
        for attempt in later:
            case.add_interim_result(_retry(_RerunFailure, attempt))
        if first.output:
            case.system_out = _xml(first.output)
    else:
        for attempt in failed:
            case.add_interim_result(_retry(_FlakyFailure, attempt))


def _retry(kind: type[_RerunFailure | _FlakyFailure], attempt: Try) -> xunit2.InterimResult:
    result = kind("\n".join(map(_message, attempt.errors)), attempt.outcome)
    result.time = round(attempt.duration, 3)
    result.stack_trace = _xml("\n\n".join(error.detail for error in attempt.errors))
    if attempt.output:
        result.system_out = _xml(attempt.output)
    return result


def _message(error: Error) -> str:
    return _xml(f"{error.message} (in {error.where})" if error.where else error.message)


def _xml(text: str) -> str:
    """Spells out the characters that XML cannot hold, so that ids which differ in them stay distinct."""
    return _NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], text)
