"""Measures which of the dispatcher's quantized operators the records really call and check."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from qtest.defects import Wrong
from qtest.defects.symptoms import Symptom
from qtest.operators.axes import Axes
from qtest.operators.excuses import Excuses
from qtest.operators.execution import execute
from qtest.operators.judge import Judge, Kernels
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


def reached(operators: Iterable[Operator]) -> set[str]:
    """The overloads behind one sample of each record that the current engine gets right."""
    engine, trace = torch.backends.quantized.engine, Trace()
    with Kernels() as kernels:
        for operator in operators:
            if operator.name in trace.called or not (
                operator.name.startswith(NAMESPACES) and operator.is_on(engine)
            ):
                continue
            if case := _right_case(operator, kernels):
                # The child has survived this very call, so it is safe here.
                with torch.inference_mode():
                    execute(program(operator, case), around=trace)
    return trace.called


def _keeps_checking(symptom: Symptom) -> bool:
    return isinstance(symptom, Wrong) and symptom.is_bounded


def _right_case(operator: Operator, kernels: Kernels) -> Case | None:
    """The first whose result is that of the reference, or the one that a limit or defect predicts."""
    judge, excuses = Judge(operator, kernels), Excuses(operator)
    for case in Axes(operator, seed=0).values():
        if case.setting.shape == "empty" or excuses.may_corrupt_memory(case):
            continue
        verdict = judge.judge([case])
        limits = [limit.symptom for _, limit in verdict.limited]
        defects = [symptom for _, defect in verdict.known for symptom in defect.symptoms]
        if verdict.passed or (not verdict.faults and any(map(_keeps_checking, limits + defects))):
            return case
    return None
