"""What differs between the programs that write JUnit: ids, repeated names, and how to run one test."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain

from msgspec.structs import replace

from qtest.triage.model.results import Error, Outcome, Try, still_fails


class Repeats(Enum):
    """What several elements with one name in one suite can mean."""

    RETRIES = auto()
    """Failures that end in at most one pass are retries, as from Gradle or gotestsum."""
    SILENT_RETRIES = auto()
    """pytest-rerunfailures writes each failed try as an element that looks like a pass."""
    NAMESAKES = auto()
    """Names need not be unique, and retries are never written."""


@dataclass(frozen=True)
class Producer:
    repeats: Repeats = Repeats.RETRIES
    command: tuple[str, ...] = ()


UNKNOWN = Producer()
PYTEST = Producer(Repeats.SILENT_RETRIES)
_SUREFIRE = Producer(command=("mvn", "test", "-Dtest={class}#{name}"))
_BY_NAME = {
    "pytest": PYTEST,
    "pytest tests": PYTEST,
    "jest tests": Producer(Repeats.NAMESAKES, ("npx", "jest", "--testNamePattern={name}")),
    "vitest tests": Producer(Repeats.NAMESAKES),
    "mocha tests": Producer(Repeats.NAMESAKES, ("npx", "mocha", "--fgrep={name}")),
    "rspec": Producer(Repeats.NAMESAKES, ("rspec", "--example={name}")),
}
_PYTHON_CLASS = re.compile(r"(?=.*\.)(?:\w+\.)*test_[a-z\d_]+(?:\.[A-Z]\w*)*")
UNITTEST_FIXTURE = re.compile(r"(?P<name>(?:setUp|tearDown)(?:Class|Module)) \((?P<owner>[\w.]+)\)")
"""How unittest names the failure of a class's or module's own set-up."""
# JUnit 5 names a parameterized or repeated test without its method, and Gradle writes only that name.
_INVOCATION = re.compile(r"::(?:\[\d+\]|repetition \d+ of \d+)")
_UNRECORDED = Error("", "pytest-rerunfailures does not record why a retried test failed")


def recognise(suite: dict[str, str], outer: Producer) -> Producer:
    """The producer that a suite element's attributes give away, else that of the enclosing one."""
    if "surefire" in suite.get("xsi:noNamespaceSchemaLocation", ""):
        return _SUREFIRE
    return _BY_NAME.get(suite.get("name", "").lower(), outer)


def without_timestamp(suite: str) -> str:
    """unittest-xml-reporting ends the name of each suite with the time of the run."""
    return re.sub(r"-\d{14}$", "", suite)


def is_python(classname: str, file: str) -> bool:
    """Whether a class from an unnamed producer is Python's, so that its ids can agree with pytest's."""
    return bool(classname) and (file.endswith(".py") or bool(_PYTHON_CLASS.fullmatch(classname)))


def node_id(classname: str, file: str) -> str:
    """Undo pytest's dotting: ``tests.test_io.TestRead`` becomes ``tests/test_io.py::TestRead``."""
    file = file.replace("\\", "/")
    module = file.removesuffix(".py").replace("/", ".")
    if file.endswith(".py") and f"{classname}.".startswith(f"{module}."):
        return file + classname[len(module) :].replace(".", "::")
    if "/" in classname or ".py::" in classname:
        return classname
    if classname.isidentifier() and classname[0].isupper():
        return f"{file}::{classname}" if file.endswith(".py") else classname
    parts = classname.split(".")
    end = len(parts)
    while end > 1 and parts[end - 1].lstrip("_")[:1].isupper():
        end -= 1
    return "::".join(["/".join(parts[:end]) + ".py", *parts[end:]])


def _join_teardowns(tries: list[Try]) -> list[Try]:
    """pytest writes a failed call and the failed teardown after it as two elements."""
    joined = tries[:1]
    for attempt in tries[1:]:
        last = joined[-1]
        follows_call = last.errors and last.errors[-1].where != "teardown"
        if follows_call and attempt.errors and attempt.errors[0].where == "teardown":
            joined[-1] = replace(last, errors=last.errors + attempt.errors)
        else:
            joined.append(attempt)
    return joined


def _repeats_a_pass(elements: list[list[Try]]) -> bool:
    """Nobody retries a pass, so a pass before the end shows namesakes."""
    earlier = list(chain(*elements))[:-1]
    return any(attempt.outcome is Outcome.PASSED for attempt in earlier)


def shows_namesakes(test: str, elements: list[list[Try]]) -> bool:
    """Whether a repeated name is that of several tests."""
    return bool(_INVOCATION.search(test)) or _repeats_a_pass(elements)


def resolve_repeats(elements: list[list[Try]], meaning: Repeats, uncounted: bool) -> list[Try]:
    """One test's tries, from the several elements that bear its name.

    ``uncounted`` says that the suite's header disagrees with its number of elements, as it does
    when some of them are silent retries rather than a test that was selected twice.
    """
    tries = _join_teardowns(list(chain(*elements)))
    if meaning is Repeats.SILENT_RETRIES and uncounted:
        return [
            Try(Outcome.FAILED, attempt.duration, (_UNRECORDED,))
            if attempt.outcome is Outcome.PASSED
            else attempt
            for attempt in tries[:-1]
        ] + tries[-1:]
    if meaning is Repeats.NAMESAKES or _repeats_a_pass(elements):
        return list(chain(*sorted(elements, key=still_fails)))  # Their failures stand.
    return tries
