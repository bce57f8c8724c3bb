"""Measures which of the dispatcher's quantized operators the records really call and check."""

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from qtest.defects import Wrong
from qtest.operators.axes import Axes
from qtest.operators.excuses import Excuses
from qtest.operators.execution import execute
from qtest.operators.expected import Refused
from qtest.operators.judge import Judge, Kernels, PreparedCase
from qtest.operators.program import program
from qtest.operators.record import Case, Operator

NAMESPACES = ("quantized", "onednn", "aten")


def listed(namespace: str) -> set[str]:
    """The dispatcher's overloads in a namespace. Of aten, those that have a QuantizedCPU kernel."""
    names = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith(f"{namespace}::")}
    if namespace != "aten":
        return names
    return {name for name in names if torch._C._dispatch_has_kernel_for_dispatch_key(name, "QuantizedCPU")}


class Trace(TorchDispatchMode):
    """Notes the overloads called from Python. What they call in turn is not checked, so is not counted."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.called: set[str] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Guarding against the compiler would import it, which takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func.namespace != "aten" or any(map(_is_quantized, tree_leaves((args, kwargs)))):
            self.called.add(func.name())
        return func(*args, **(kwargs or {}))


def _is_quantized(value: Any) -> bool:
    return getattr(value, "dtype", value) in (torch.quint8, torch.qint8, torch.qint32)


class Checked(IntEnum):
    """What a call's outcome was held to, the weakest first."""

    REFUSAL = 1
    PREDICTION = 2
    """The wrong result that a limit or defect predicts."""
    RESULT = 3


def reached(operators: Iterable[Operator]) -> dict[str, Checked]:
    """The overloads behind the best-checked sample of each record on the current engine."""
    found: dict[str, Checked] = {}
    trace = Trace()
    for operator, case, checked in best_cases(operators):
        trace.called.clear()
        with torch.inference_mode():  # The child has survived this very call, so it is safe here.
            execute(program(operator, case), around=trace)
        found |= {name: max(checked, found.get(name, checked)) for name in trace.called}
    return found


def best_cases(operators: Iterable[Operator]) -> Iterator[tuple[Operator, Case, Checked]]:
    with Kernels() as kernels:
        for operator in operators:
            if operator.name.startswith(NAMESPACES) and operator.is_on_current_backend():
                best = None
                for case, checked in _checked_cases(operator, kernels):
                    if best is None or checked > best[1]:
                        best = case, checked
                    if checked is Checked.RESULT:
                        break
                if best:
                    yield operator, *best


def _checked_cases(operator: Operator, kernels: Kernels) -> Iterator[tuple[Case, Checked]]:
    judge, excuses = Judge(operator, kernels), Excuses(operator)
    for case in Axes(operator, seed=0).values():
        if case.setting.shape in ("empty", "large") or excuses.may_corrupt_memory(case):
            continue
        prepared = PreparedCase(operator, case)
        verdict = judge.judge_prepared([prepared])
        symptoms = [limit.symptom for _, limit in verdict.limited]
        symptoms += [symptom for _, defect in verdict.known for symptom in defect.symptoms]
        if verdict.passed:
            yield case, Checked.REFUSAL if isinstance(prepared.expected, Refused) else Checked.RESULT
        elif not verdict.faults and any(isinstance(each, Wrong) and each.is_bounded for each in symptoms):
            yield case, Checked.PREDICTION
