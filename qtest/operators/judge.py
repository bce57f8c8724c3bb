"""Runs the cases of one operator on one engine, and sorts what fails into known and new."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from qtest.defects import Defect, Limit
from qtest.defects.isolation import Worker
from qtest.operators.excuses import Excuses
from qtest.operators.execution import Raised, Returned
from qtest.operators.faults import Fault, faults_of
from qtest.operators.program import Program, program
from qtest.operators.record import Case, Operator

Kernels = Worker[Program, Returned | Raised]
Findings = list[tuple[Fault, Limit | Defect | None]]


@dataclass
class Verdict:
    """Every case is in at least one of these lists, and in ``passed`` only if it is in no other."""

    passed: list[Case] = field(default_factory=list)
    limited: list[tuple[Case, Limit]] = field(default_factory=list)
    known: list[tuple[Case, Defect]] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)

    def add(self, case: Case, findings: Findings) -> None:
        if not findings:
            self.passed.append(case)
        for fault, excuse in findings:
            if isinstance(excuse, Defect):
                self.known.append((case, excuse))
            elif excuse:
                self.limited.append((case, excuse))
            else:
                self.faults.append(fault)


class Judge:
    """``kernels`` is a worker for `execute`, whose children are forked while the backend is current."""

    def __init__(self, operator: Operator, kernels: Kernels) -> None:
        self._operator = operator
        self._kernels = kernels
        self._excuses = Excuses(operator)

    def judge(self, cases: Iterable[Case]) -> Verdict:
        safe: list[Case] = []
        corrupting: list[Case] = []
        for case in cases:
            (corrupting if self._excuses.may_corrupt_memory(case) else safe).append(case)
        verdict = Verdict()
        for case, findings in zip(
            safe + corrupting, self._run(safe) + self._run_last(corrupting), strict=True
        ):
            verdict.add(case, findings)
        if verdict.faults:
            self._kernels.retire()  # Whatever went wrong may have damaged the child's memory.
        return verdict

    def _run(self, cases: list[Case]) -> list[Findings]:
        outcomes = self._kernels.map([program(self._operator, case) for case in cases])
        return [
            [(fault, self._excuses.find(fault)) for fault in faults_of(self._operator, case, outcome)]
            for case, outcome in zip(cases, outcomes, strict=True)
        ]

    def _run_last(self, cases: list[Case]) -> list[Findings]:
        """Runs cases that corrupt memory, and ends their child. One that fails anew is retried alone."""
        together = self._run(cases)
        if cases:
            self._kernels.retire()
        return [
            self._run_last([case])[0]
            if len(cases) > 1 and not all(excuse for _, excuse in findings)
            else findings
            for case, findings in zip(cases, together, strict=True)
        ]
