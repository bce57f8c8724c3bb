"""The limits and defects that an operator's cases trigger, and the results that they predict."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from qtest.defects import Defect, Limit, Wrong, catalog, find_excuse
from qtest.defects.backends import current_backends
from qtest.defects.symptoms import Symptom
from qtest.operators.compare import compare
from qtest.operators.faults import Fault
from qtest.operators.record import Case, Operator


class Excuses:
    """The limits and defects of one operator on the current backend."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        here = current_backends()
        self._limits = [limit for limit in operator.limits if here.intersection(limit.backends or here)]
        own = [defect for defect in operator.defects if defect.concerns(operator.name)]
        listed = _listed_for(operator.name, operator.needs.startswith("torchao"))
        self._defects = [defect for defect in (*listed, *own) if here.intersection(defect.backends)]

    def may_corrupt_memory(self, case: Case) -> bool:
        return any(defect.corrupts and _holds(defect.when, case) for defect in self._defects)

    def find(self, fault: Fault) -> Limit | Defect | None:
        return find_excuse(fault.failure, self.triggered(fault.case), partial(self._comes_true, fault))

    def triggered(self, case: Case) -> Iterator[tuple[Limit | Defect, Symptom]]:
        for limit in self._limits:
            if _holds(limit.when, case):
                yield limit, limit.symptom
        for defect in self._defects:
            if _holds(defect.when, case):
                yield from ((defect, symptom) for symptom in defect.symptoms)

    @np.errstate(all="ignore")  # Misread memory holds any number.
    def _comes_true(self, fault: Fault, predictions: Sequence[Wrong]) -> bool:
        reference, arguments = self._operator.reference, dict(fault.case.arguments)
        for prediction in predictions:
            reference = prediction.like or reference
            arguments |= prediction.as_if(fault.case) if prediction.as_if else {}
        expected, as_seen = reference(**arguments), replace(fault.case, arguments=arguments)
        for prediction in predictions:
            expected = prediction.amend(expected, as_seen) if prediction.amend else expected
        return compare(fault.result, expected) is None


@cache
def _listed_for(operator: str, needs_torchao: bool) -> list[Defect]:
    defects = (*catalog("kernels"), *(catalog("torchao") if needs_torchao else ()))
    return [defect for defect in defects if defect.concerns(operator)]


def _holds(trigger: Callable[[Case], object] | None, case: Case) -> bool:
    """A trigger that is written for valid samples excuses no spoiled one that it cannot read."""
    try:
        return bool(trigger and trigger(case))
    except (AttributeError, LookupError, TypeError, ValueError):
        if case.invalid:
            return False
        raise
