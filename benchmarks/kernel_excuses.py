"""The share of second faults that are caught in the very samples that a kernel's defect or limit excuses.

Each excuse is met once for each kind of symptom, in the first operator and engine where it shows on this
CPU. The fault is made in the outcome of the excused samples alone, so no other sample can catch it. One
that changes nothing, or leaves a right result, is not counted. Those that get through go to standard error.
"""

import pickle
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch

from benchmarks.figure import Figure
from qtest.catalog.operators import all_operators
from qtest.defects import ENGINES, Accepts, Crashed, Defect, Limit
from qtest.defects.symptoms import Failure
from qtest.operators import Case, Operator, Quantized, Tensor
from qtest.operators.axes import Axes
from qtest.operators.excuses import Excuses
from qtest.operators.execution import Raised, Returned
from qtest.operators.faults import Outcome, faults_of
from qtest.operators.judge import Kernels, PreparedCase


@dataclass(frozen=True)
class Excused:
    name: str
    operator: Operator
    samples: list[tuple[Case, Outcome]]


def _zeros(tensor: Tensor) -> Tensor:
    return replace(tensor, values=np.zeros_like(tensor.values))


def _shuffled(tensor: Tensor) -> Tensor:
    values = np.random.default_rng(0).permutation(tensor.values.ravel())
    return replace(tensor, values=values.reshape(tensor.shape))


@np.errstate(all="ignore")
def _two_steps_off(tensor: Tensor) -> Tensor:
    """Towards the middle of an integer's range. A float's step is that of an 8-bit grid over its range."""
    values = tensor.values
    if values.dtype.kind == "f":
        return replace(tensor, values=values + np.abs(values[np.isfinite(values)]).max(initial=0) / 64)
    return replace(tensor, values=np.where(values > 64, values - 2, values + 2))


def _other_shape(tensor: Tensor) -> Tensor:
    return replace(tensor, values=tensor.values[None])


def _other_scale(tensor: Tensor) -> Tensor:
    return replace(tensor, scale=tensor.scale * 2) if isinstance(tensor, Quantized) else tensor


def _in_each_tensor(spoil: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, list):
        return [_in_each_tensor(spoil, each) for each in value]
    return spoil(value) if isinstance(value, Tensor) else value


def _in_result(spoil: Callable[[Tensor], Tensor], case: Case, outcome: Outcome) -> Outcome:
    if not isinstance(outcome, Returned):
        return outcome
    return replace(outcome, result=_in_each_tensor(spoil, outcome.result))


def _other_failure(case: Case, outcome: Outcome) -> Outcome:
    if isinstance(outcome, Raised):
        return Raised("RuntimeError: something else", refused=False)
    return Crashed("SIGKILL") if case.invalid or isinstance(outcome, Crashed) else outcome


FAULTS: dict[str, Callable[[Case, Outcome], Outcome]] = {
    "all zeros": partial(_in_result, _zeros),
    "shuffled": partial(_in_result, _shuffled),
    "two steps off": partial(_in_result, _two_steps_off),
    "another shape": partial(_in_result, _other_shape),
    "another scale": partial(_in_result, _other_scale),
    "another error or signal": _other_failure,
}


def _name(cause: Defect | Limit, failure: Failure) -> str:
    return f"{cause.id if isinstance(cause, Defect) else cause.reason} ({failure.kind.label})"


def excused_samples(operator: Operator, kernels: Kernels) -> Iterator[Excused]:
    axes, excuses = Axes(operator, seed=0), Excuses(operator)
    found = defaultdict(list)
    for case in chain(
        axes.values(), axes.layouts(), axes.reuse() if operator.prepare else (), axes.invalid()
    ):
        if not any(excuses.triggered(case)):
            continue
        prepared = PreparedCase(operator, case)
        (answer,) = kernels.map([prepared.request])
        if excuses.may_corrupt_memory(case):
            kernels.retire()
        for fault in prepared.faults(answer):
            if cause := excuses.find(fault):
                outcome = answer if isinstance(answer, Crashed) else pickle.loads(answer)
                found[_name(cause, fault.failure)].append((case, outcome))
    return (Excused(name, operator, samples) for name, samples in found.items())


def is_caught(excused: Excused, fault: Callable[[Case, Outcome], Outcome]) -> bool | None:
    """None if the fault makes no sample wrong in a new way. Input that should be refused has no result."""
    operator, faults = excused.operator, []
    for case, outcome in excused.samples:
        if _differ(spoiled := fault(case, outcome), outcome):
            faults += [
                each for each in faults_of(operator, case, spoiled) if each.failure.kind is not Accepts
            ]
    excuses = Excuses(operator)
    return any(excuses.find(each) is None for each in faults) if faults else None


def _differ(first: Outcome, second: Outcome) -> bool:
    def content(outcome: Outcome) -> Any:
        if not isinstance(outcome, Returned):
            return str(outcome)
        return _in_each_tensor(
            lambda each: str((each.shape, each.values.tobytes(), getattr(each, "scale", 0))), outcome.result
        )

    return bool(content(first) != content(second))


def trials() -> Iterator[tuple[str, str, bool]]:
    """Each excuse and fault, and whether that was caught."""
    seen: set[str] = set()
    for engine in (each for each in ENGINES if each in torch.backends.quantized.supported_engines):
        torch.backends.quantized.engine = engine
        with Kernels() as kernels:
            for operator in (each for each in all_operators() if each.is_on(engine)):
                for excused in excused_samples(operator, kernels):
                    if excused.name in seen:
                        continue
                    seen.add(excused.name)
                    for kind, fault in FAULTS.items():
                        if (caught := is_caught(excused, fault)) is not None:
                            yield excused.name, kind, caught


def measure() -> Iterable[Figure]:
    results = list(trials())
    for name, kind, caught in results:
        if not caught:
            print(f"missed under {name}: {kind}", file=sys.stderr)
    excuses = len({name for name, _, _ in results})
    for title, kinds in {
        f"all kinds, under {excuses} excuses": FAULTS,
        **{each: [each] for each in FAULTS},
    }.items():
        catches = [caught for _, kind, caught in results if kind in kinds]
        share = f"{sum(catches)} of {len(catches)} ({sum(catches) / len(catches):.1%})"
        yield Figure(f"Second faults caught in excused kernel samples: {title}", share, "", "")
