"""Runs the cases of one operator on one engine, and sorts what fails into known and new."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from qtest.defects import Accepts, Crashed, Crashes, Defect, Mutates, Raises, Wrong, catalog
from qtest.defects.isolation import Worker
from qtest.defects.replay import is_live
from qtest.defects.symptoms import Failure, Symptom
from qtest.operators.compare import compare
from qtest.operators.execution import Raised, Returned
from qtest.operators.expected import Refused
from qtest.operators.program import Program, program
from qtest.operators.record import Case, Operator

Outcome = Returned | Raised | Crashed
Kernels = Worker[Program, Returned | Raised]


@dataclass(frozen=True)
class Fault:
    """A failed case, with the last line of the script that reproduces it."""

    case: Case
    failure: Failure
    assertion: str = ""


@dataclass
class Verdict:
    """Every case ends in exactly one of these lists."""

    passed: list[Case] = field(default_factory=list)
    limited: list[Case] = field(default_factory=list)
    known: list[tuple[Case, Defect]] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)


class Judge:
    """``kernels`` is a worker for `execute`, whose children are forked while ``engine`` is current."""

    def __init__(self, operator: Operator, engine: str, kernels: Kernels) -> None:
        self._operator = operator
        self._engine = engine
        self._kernels = kernels
        self._limits = [limit for limit in operator.limits if engine in (limit.backends or (engine,))]
        self._defects = [
            defect
            for defect in (*catalog("kernels"), *operator.defects)
            if engine in defect.backends and defect.concerns(operator.name)
        ]

    def judge(self, cases: Iterable[Case]) -> Verdict:
        verdict = Verdict()
        for case, outcome in self._run(list(cases)):
            fault = self._fault(case, outcome)
            if fault is None:
                verdict.passed.append(case)
            elif any(limit.when(case) and _shows(limit.symptom, fault, outcome) for limit in self._limits):
                verdict.limited.append(case)
            elif defect := self._explanation(fault, outcome):
                verdict.known.append((case, defect))
            else:
                verdict.faults.append(fault)
        if verdict.faults:
            self._kernels.retire()  # Whatever went wrong may have damaged the child's memory.
        return verdict

    def _run(self, cases: list[Case]) -> list[tuple[Case, Outcome]]:
        """Cases that are known to corrupt memory go last, and each is the last thing that its child does."""
        shared: list[Case] = []
        alone: list[Case] = []
        for case in cases:
            (alone if any(defect.corrupts for defect in self._triggered(case)) else shared).append(case)
        outcomes = self._kernels.map([program(self._operator, case) for case in shared])
        for case in alone:
            outcomes += self._kernels.map([program(self._operator, case)])
            self._kernels.retire()
        return list(zip(shared + alone, outcomes, strict=True))

    def _fault(self, case: Case, outcome: Outcome) -> Fault | None:
        if isinstance(outcome, Crashed):
            return Fault(case, Failure(Crashes, str(outcome)))
        expected = Refused() if case.invalid else self._operator.reference(**case.arguments)
        if isinstance(outcome, Raised):
            as_expected = outcome.refused and isinstance(expected, Refused)
            return None if as_expected else Fault(case, Failure(Raises, outcome.message))
        if isinstance(expected, Refused):
            return Fault(
                case, Failure(Accepts, "nothing was raised"), "raise SystemExit('nothing was raised')"
            )
        return _difference(case, outcome, expected)

    def _triggered(self, case: Case) -> list[Defect]:
        return [defect for defect in self._defects if defect.when and defect.when(case)]

    def _explanation(self, fault: Fault, outcome: Outcome) -> Defect | None:
        for defect in self._triggered(fault.case):
            if any(_shows(each, fault, outcome) for each in defect.symptoms) and is_live(
                defect, self._engine
            ):
                return defect
        return None


def _difference(case: Case, outcome: Returned, expected: Any) -> Fault | None:
    """A changed input comes first, so that an excused wrong result cannot hide it."""
    for name, after in outcome.arguments.items():
        if changed := compare(after, case[name], name):
            return Fault(case, Failure(Mutates, changed.message), changed.assertion)
    if wrong := compare(outcome.result, expected):
        return Fault(case, Failure(Wrong, wrong.message, wrong.steps), wrong.assertion)
    return None


def _shows(symptom: Symptom, fault: Fault, outcome: Outcome) -> bool:
    if not symptom.covers(fault.failure):
        return False
    if isinstance(symptom, Wrong) and symptom.like and isinstance(outcome, Returned):
        return compare(outcome.result, symptom.like(**fault.case.arguments)) is None
    return True
