"""Runs the cases of one operator on the current backend, and sorts what fails into known and new."""

import pickle
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from qtest.defects import Crashed, Defect, Limit
from qtest.defects.isolation import NO_AUTOGRAD_IN_FORK, Worker
from qtest.operators.excuses import Excuses
from qtest.operators.execution import execute
from qtest.operators.faults import Fault, expected_of, faults_against
from qtest.operators.program import program
from qtest.operators.record import Case, Operator

Findings = list[tuple[Fault, Limit | Defect | None]]


class Kernels(Worker[bytes, bytes]):
    """A child that runs programs on the backend that was current at its fork. Both ways go as pickles."""

    def __init__(self) -> None:
        super().__init__(lambda request: pickle.dumps(execute(pickle.loads(request))))

    def map(self, tasks: Sequence[bytes]) -> list[bytes | Crashed]:
        """A gradient that no child can compute is computed here."""
        refusal = NO_AUTOGRAD_IN_FORK.encode()
        return [
            self._function(task) if isinstance(answer, bytes) and refusal in answer else answer
            for task, answer in zip(tasks, super().map(tasks), strict=True)
        ]


class KernelsInProcess(Kernels):
    """Runs programs without a child, for Python code that cannot crash. Coverage tools see it then."""

    def map(self, tasks: Sequence[bytes]) -> list[bytes | Crashed]:
        return [self._function(task) for task in tasks]


class PreparedCase:
    """A case with its program and reference. Backends that answer with the same bytes share a comparison."""

    def __init__(self, operator: Operator, case: Case) -> None:
        self.case = case
        self.request = pickle.dumps(program(operator, case))
        self._operator = operator
        self._faults: dict[bytes, list[Fault]] = {}

    def faults(self, answer: bytes | Crashed) -> list[Fault]:
        if isinstance(answer, Crashed):
            return faults_against(self.case, None, answer)
        if answer not in self._faults:
            self._faults[answer] = faults_against(self.case, self.expected, pickle.loads(answer))
        return self._faults[answer]

    @cached_property
    def expected(self) -> Any:
        return expected_of(self._operator, self.case)


@dataclass
class Verdict:
    """Every case is in at least one of these lists, and in ``passed`` only if it is in no other."""

    passed: list[Case] = field(default_factory=list)
    limited: list[tuple[Fault, Limit]] = field(default_factory=list)
    known: list[tuple[Fault, Defect]] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)

    def add(self, case: Case, findings: Findings) -> None:
        if not findings:
            self.passed.append(case)
        for fault, excuse in findings:
            if isinstance(excuse, Defect):
                self.known.append((fault, excuse))
            elif excuse:
                self.limited.append((fault, excuse))
            else:
                self.faults.append(fault)


class Judge:
    """The children of ``kernels`` must be forked on the current backend."""

    def __init__(self, operator: Operator, kernels: Kernels) -> None:
        self._operator = operator
        self._kernels = kernels
        self._excuses = Excuses(operator)

    def judge(self, cases: Iterable[Case]) -> Verdict:
        return self.judge_prepared(PreparedCase(self._operator, case) for case in cases)

    def judge_prepared(self, cases: Iterable[PreparedCase]) -> Verdict:
        safe: list[PreparedCase] = []
        corrupting: list[PreparedCase] = []
        for each in cases:
            (corrupting if self._excuses.may_corrupt_memory(each.case) else safe).append(each)
        verdict = Verdict()
        for each, findings in zip(
            safe + corrupting, self._run(safe) + self._run_last(corrupting), strict=True
        ):
            verdict.add(each.case, findings)
        if verdict.faults:
            self._kernels.retire()  # Whatever went wrong may have damaged the child's memory.
        return verdict

    def _run(self, cases: list[PreparedCase]) -> list[Findings]:
        answers = self._kernels.map([each.request for each in cases])
        return [
            [(fault, self._excuses.find(fault)) for fault in each.faults(answer)]
            for each, answer in zip(cases, answers, strict=True)
        ]

    def _run_last(self, cases: list[PreparedCase]) -> list[Findings]:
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
