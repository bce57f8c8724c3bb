"""Sends a case through a flow and makes every assertion that applies to the pair."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import pytest
import torch

from qtest.defects import Crashed, Crashes, Defect, isolated, known
from qtest.graph import assertions, qconfigs
from qtest.graph.cases import FLOAT_TAIL, ModelCase
from qtest.graph.flows import STATIC, flow
from qtest.graph.stages import Stages
from qtest.graph.triggers import triggered_by

__tracebackhide__ = True

Check = Callable[[], None]

_DYNAMIC_AGREEMENT_DB = 27
"""A dynamic kernel and its reference may choose different grids for the same activations."""


def cross(flow_name: str, case: ModelCase) -> None:
    """Fail the running test unless the case is right in that flow on the current engine.

    Every assertion is made even after one has failed, so a known defect hides no other fault. If
    known defects explain all failures, the test ends as an expected failure.
    """
    defects = triggered_by(flow_name, case.name, torch.backends.quantized.engine)
    failures = _failures(flow_name, case, contained=any(map(_can_crash, defects)))
    refusal = case.refused.get(torch.backends.quantized.engine)
    if refusal and len(failures) == 1 and refusal in str(failures[0]):
        pytest.skip(f"unsupported: {refusal}")
    outcomes = [_excuse(failure, defects) for failure in failures]
    if outcomes:
        raise outcomes[0]


def _can_crash(defect: Defect) -> bool:
    return defect.corrupts or any(isinstance(symptom, Crashes) for symptom in defect.symptoms)


def _excuse(failure: Exception, defects: list[Defect]) -> BaseException:
    """Raise the failure, or return pytest's outcome if one of the defects explains it."""
    try:
        with ExitStack() as stack:
            for defect in defects:
                stack.enter_context(known(defect))
            raise failure
    except pytest.xfail.Exception as outcome:
        return outcome
    raise failure


def _failures(flow_name: str, case: ModelCase, *, contained: bool) -> list[Exception]:
    if not contained:
        return list(_run_checks(flow_name, case))
    try:
        return isolated(lambda: list(_run_checks(flow_name, case)))
    except Crashed as crash:
        return [crash]


def _run_checks(flow_name: str, case: ModelCase) -> Iterator[Exception]:
    try:
        stages = flow(flow_name)(case.model(), case.batches())
        for check in _checks(flow_name, case, stages):
            try:
                check()
            except AssertionError as failure:
                yield failure
    except Exception as error:  # The model cannot be made or run, so the other checks would say the same.
        yield error


def _checks(flow_name: str, case: ModelCase, stages: Stages) -> Iterator[Check]:
    kernels = case.kernels_in(flow_name)
    assert kernels is not None, f"{case.name} does not apply to {flow_name}"
    yield lambda: assertions.assert_preserves_float(stages.original, stages.prepared, stages.inputs)
    yield lambda: assertions.assert_close_to_float(stages, case.sqnr)
    if qconfigs.reduces_range():
        yield lambda: assertions.assert_reduced_range(stages)
    if flow_name in STATIC:
        yield from _static_checks(flow_name, stages, kernels, case.steps)
    else:
        yield lambda: assertions.assert_kernels(stages, _dynamic_kernels(flow_name, kernels))
        yield lambda: assertions.assert_agree(
            stages.reference,
            stages.lowered,
            stages.inputs,
            _DYNAMIC_AGREEMENT_DB,
            assertions.FAR_FROM_REFERENCE,
        )


def _static_checks(flow_name: str, stages: Stages, kernels: str, steps: int) -> Iterator[Check]:
    last = "" if kernels.endswith(FLOAT_TAIL) else "dequantize"
    yield lambda: assertions.assert_kernels(stages, f"quantize {kernels} {last}")
    if not (flow_name.startswith("script") and "_scalar" in kernels):  # It warns that it has no reference.
        yield lambda: assertions.assert_matches_reference(stages, steps)


def _dynamic_kernels(flow_name: str, kernels: str) -> str:
    """Only layers with weights are quantized, and only FX fuses a ReLU into them."""
    if not flow_name.startswith("fx"):
        kernels = kernels.replace("linear_relu", "linear")
    weighted = [name for name in kernels.split() if name.startswith(("linear", "quantized_", "embedding"))]
    return " ".join(f"{name}_dynamic" if name.startswith("linear") else name for name in weighted)
