"""Writes one job's results as JUnit, in the dialect of Maven Surefire, which has room for retries.

A test is one ``testcase``. If it passed in the end, each failed try is a ``flakyFailure``; otherwise
its first try has a ``failure`` for each error, and each later try is a ``rerunFailure``. What never
ran is an ``error``, so that no reader takes an incomplete run for a green one.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from qtest.triage.model.ids import split
from qtest.triage.model.results import Error, Outcome, Results, Try, still_fails

Subtests = Mapping[str, Sequence[tuple[str, str]]]

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_junit(path: Path, job: str, results: Results, subtests: Subtests) -> None:
    """``subtests`` gives the label and outcome of each, per test. They become properties."""
    cases = list(_cases(results, subtests))
    kinds = Counter(
        next((kind for kind in ("failure", "error", "skipped") if case.find(kind) is not None), "")
        for case in cases
    )
    seconds = sum(float(case.get("time", 0)) for case in cases)
    counts = {
        "tests": len(cases),
        "failures": kinds["failure"],
        "errors": kinds["error"],
        "skipped": kinds["skipped"],
        "time": round(seconds, 3),
    }
    attributes = {name: str(value) for name, value in counts.items()}
    root = Element("testsuites", attributes, name=job)
    # Readers know by this name that a class name is a dotted path to a Python file.
    suite = SubElement(root, "testsuite", attributes, name="pytest")
    suite.extend(cases)
    text = _NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], tostring(root, "unicode"))
    path.write_text(f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n', "utf-8")


def _cases(results: Results, subtests: Subtests) -> Iterator[Element]:
    for test in (*results.passed, *results.tries):
        tries = results.tries_of(test)
        case = _case(test, sum(attempt.duration for attempt in tries))
        _add_properties(case, test, results, subtests)
        if test in results.tries:
            _add_tries(case, tries, order_dependent=test in results.polluters)
        yield case
    for test in sorted(results.expected.difference(results.passed, results.tries)):
        yield _error_case(test, Error("Missing: the test never reported a result"))
    for number, error in enumerate(
        (*results.errors, *(Error(f"Incomplete: {gap}") for gap in results.gaps)), 1
    ):
        yield _error_case(f"qtest::problem_{number}", error)


def _case(test: str, seconds: float = 0.0) -> Element:
    owner, name = split(test)
    file, *classes = (owner or test).split("::")
    classname = ".".join((file.removesuffix(".py").replace("/", "."), *classes)) if owner else ""
    case = Element("testcase", classname=classname, name=name, file=file, time=f"{seconds:.3f}")
    case.tail = "\n"
    return case


def _error_case(test: str, error: Error) -> Element:
    case = _case(test)
    SubElement(case, "error", message=error.message).text = error.detail
    return case


def _add_properties(case: Element, test: str, results: Results, subtests: Subtests) -> None:
    properties = [
        *results.labels.get(test, {}).items(),
        *((f"subtest {label}", outcome) for label, outcome in subtests.get(test, ())),
        *(("polluter", polluter) for polluter in results.polluters.get(test, ())),
    ]
    if test in results.leaks:
        properties.append(("leak", results.leaks[test]))
    if len(tries := results.tries.get(test, ())) > 1:
        properties.append(("tries", " ".join(attempt.outcome for attempt in tries)))
    if properties:
        SubElement(case, "properties").extend(
            Element("property", name=name, value=value) for name, value in properties
        )


def _add_tries(case: Element, tries: Sequence[Try], *, order_dependent: bool) -> None:
    failed = [attempt for attempt in tries if attempt.outcome.failing]
    if not failed:
        if (last := tries[-1]).outcome is not Outcome.PASSED:
            SubElement(
                case,
                "skipped",
                type="pytest.xfail" if last.outcome is Outcome.XFAILED else "pytest.skip",
                message=last.reason,
            )
    elif still_fails(tries) or order_dependent:
        for error in failed[0].errors:
            SubElement(case, "failure", message=_message(error), type=failed[0].outcome).text = error.detail
        case.extend(_retry("rerunFailure", attempt) for attempt in failed[1:])
        _add_output(case, failed[0])
    else:
        case.extend(_retry("flakyFailure", attempt) for attempt in failed)


def _retry(tag: str, attempt: Try) -> Element:
    element = Element(
        tag,
        message="\n".join(map(_message, attempt.errors)),
        type=attempt.outcome,
        time=f"{attempt.duration:.3f}",
    )
    SubElement(element, "stackTrace").text = "\n\n".join(error.detail for error in attempt.errors)
    _add_output(element, attempt)
    return element


def _add_output(parent: Element, attempt: Try) -> None:
    if attempt.output:
        SubElement(parent, "system-out").text = attempt.output


def _message(error: Error) -> str:
    return f"{error.message} (in {error.where})" if error.where else error.message
