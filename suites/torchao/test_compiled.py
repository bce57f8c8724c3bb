"""Compiled layers, held to the same references as eager ones."""

from dataclasses import replace

import pytest
import torch

import qtest
from qtest import instantiate_parametrized_tests, parametrize, subtest
from qtest.catalog.torchao import configs, qat, training
from qtest.generation.backends import Backend
from qtest.operators.axes import Axes
from qtest.operators.judge import Judge, Kernels
from qtest.operators.message import failure_message

pytestmark = [pytest.mark.nightly, pytest.mark.usefixtures("ao")]

# Every layer is traced. Inductor takes far longer, and gets one of each kind.
THROUGH_INDUCTOR = (
    "Int8WeightOnlyConfig.per_row.linear",
    "Int8DynamicActivationInt8WeightConfig.per_row.linear",
    "Int8DynamicActivationIntxWeightConfig.int8.linear",
    "PrototypeInt4WeightOnlyConfig.groups.linear",
    "Float8WeightOnlyConfig.per_row.linear",
    "QATConfig.int8_int4",
)
LAYERS = [
    *(recipe.linear_record() for recipe in configs.RECIPES if "per_column" not in recipe.name),
    *(operator for operator in qat.OPERATORS if operator.name.startswith("QATConfig.int")),
    *(operator for operator in training.OPERATORS if operator.name.endswith("wise_emulated")),
]
CASES = [
    subtest((operator, compiler), name=f"{operator.label}_{compiler}")
    for operator in LAYERS
    for compiler in ("aot_eager", "inductor")
    if compiler == "aot_eager" or operator.name in THROUGH_INDUCTOR
]


def compiled(operator, compiler):
    wrap = f"torch.compile({{}}, backend={compiler!r}, fullgraph=True)"
    call = operator.call.replace("(apply)", f"({wrap.format('model')})")
    call = call.replace("output = model(", f"output = {wrap.format('model')}(")
    assert call != operator.call
    return replace(operator, call=call)


@instantiate_parametrized_tests
class TestTorchaoCompiled:
    @parametrize("operator, compiler", CASES)
    def test_typical(self, operator, compiler):
        qtest.label(op=operator.name)
        operator = compiled(operator, compiler)
        with Kernels() as kernels:
            verdict = Judge(operator, kernels).judge(
                [Axes(operator, int(qtest.rng().integers(2**63))).typical]
            )
        if not verdict.passed:
            faults = verdict.faults or [fault for fault, _ in verdict.known]
            pytest.fail(
                failure_message(operator, Backend(torch.backends.quantized.engine), faults), pytrace=False
            )
