"""Finds the stated limit or known defect that accounts for a fault."""

from qtest.defects import Defect, Wrong, catalog
from qtest.defects.replay import is_live
from qtest.defects.symptoms import Symptom
from qtest.operators.compare import compare
from qtest.operators.faults import Fault
from qtest.operators.record import Case, Limit, Operator


class Excuses:
    """The limits and defects of one operator on one engine."""

    def __init__(self, operator: Operator, engine: str) -> None:
        self._operator = operator
        self._engine = engine
        self._limits = [limit for limit in operator.limits if engine in (limit.backends or (engine,))]
        self._defects = [
            defect
            for defect in (*catalog("kernels"), *operator.defects)
            if engine in defect.backends and defect.concerns(operator.name)
        ]

    def may_corrupt_memory(self, case: Case) -> bool:
        return any(defect.corrupts and defect.when and defect.when(case) for defect in self._defects)

    def find(self, fault: Fault) -> Limit | Defect | None:
        candidates: list[tuple[Limit | Defect, Symptom]] = [
            *((limit, limit.symptom) for limit in self._limits if limit.when(fault.case)),
            *(
                (defect, symptom)
                for defect in self._defects
                if defect.when and defect.when(fault.case)
                for symptom in defect.symptoms
            ),
        ]
        standing = [
            (excuse, symptom)
            for excuse, symptom in candidates
            if symptom.covers(fault.failure) and (isinstance(excuse, Limit) or is_live(excuse, self._engine))
        ]
        symptoms = [symptom for _, symptom in standing]
        for excuse, symptom in standing:
            if self._predicts([symptom], fault):
                return excuse
        return standing[0][0] if len(standing) > 1 and self._predicts(symptoms, fault) else None

    def _predicts(self, symptoms: list[Symptom], fault: Fault) -> bool:
        """Whether the result is what these symptoms together say it would be, if they say anything."""
        models = [each for each in symptoms if isinstance(each, Wrong) and each.has_model]
        if not models:
            return True
        reference, arguments = self._operator.reference, dict(fault.case.arguments)
        for model in models:
            reference = model.like or reference
            arguments |= model.as_if(fault.case) if model.as_if else {}
        expected = reference(**arguments)
        for model in models:
            expected = model.amend(expected, fault.case) if model.amend else expected
        return compare(fault.result, expected) is None
