"""Says what, if anything, is wrong with the outcome of one case."""

from dataclasses import dataclass
from typing import Any

from qtest.defects import Accepts, Crashed, Crashes, Mutates, Raises, Wrong
from qtest.defects.symptoms import Failure
from qtest.operators.compare import compare
from qtest.operators.execution import Raised, Returned
from qtest.operators.expected import Refused
from qtest.operators.record import Case, Operator

Outcome = Returned | Raised | Crashed


@dataclass(frozen=True)
class Fault:
    """One thing wrong with a case. ``assertion`` is the last line of the script that reproduces it."""

    case: Case
    failure: Failure
    assertion: str = ""
    result: Any = None


def expected_of(operator: Operator, case: Case) -> Any:
    return Refused() if case.invalid else operator.reference(**case.arguments)


def faults_of(operator: Operator, case: Case, outcome: Outcome) -> list[Fault]:
    return faults_against(case, expected_of(operator, case), outcome)


def faults_against(case: Case, expected: Any, outcome: Outcome) -> list[Fault]:
    """A wrong result and a changed input are separate faults, so that excusing one leaves the other."""
    if isinstance(outcome, Crashed):
        return [Fault(case, Failure(Crashes, str(outcome)))]
    if isinstance(outcome, Raised):
        as_expected = outcome.refused and isinstance(expected, Refused)
        return [] if as_expected else [Fault(case, Failure(Raises, outcome.message))]
    if isinstance(expected, Refused):
        return [Fault(case, Failure(Accepts, "nothing was raised"), "raise SystemExit('nothing was raised')")]
    faults = []
    if wrong := compare(outcome.result, expected):
        failure = Failure(Wrong, wrong.message, wrong.steps)
        faults.append(Fault(case, failure, wrong.assertion, outcome.result))
    for name, after in outcome.arguments.items():
        if changed := compare(after, case[name], name):
            faults.append(Fault(case, Failure(Mutates, changed.message), changed.assertion))
    return faults
