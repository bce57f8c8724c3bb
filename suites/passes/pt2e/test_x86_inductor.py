"""Lowering of PT2E models to oneDNN's kernels, directly and through Inductor."""

import re

import pytest
import torch

from qtest import instantiate_backend_tests
from qtest.catalog.defects.passes.pt2e import pt2e_lowering_ignores_layout
from qtest.defects import known
from qtest.graph import pt2e
from qtest.graph.assertions import assert_agree, assert_close_to_float
from qtest.graph.stages import run
from qtest.suites.passes.cases import cases
from qtest.suites.passes.pt2e.graphs import CASES

pytestmark = [pytest.mark.torchao, pytest.mark.flow("pt2e")]

# With one layer nothing is rounded twice, so only the order of float sums may differ.
each_model = cases(
    "name, kernels, agreement",
    linear=("linear_relu", ["qlinear"], 90),
    conv=("conv2d_bn_relu", ["qconv"], 90),
    residual=("residual_conv2d", ["qconv"] * 2, 35),
    conv_then_linear=("conv2d_then_linear", ["qconv", "qlinear"], 35),
    resnet=("resnet", ["qconv"] * 6 + ["qlinear"], 25),
)


def onednn_kernels(names):
    return [kind for name in names for kind in ("qconv", "qlinear") if kind in name and "pointwise" in name]


@instantiate_backend_tests(only_for="x86")
class TestQuantizePT2EFXX86Inductor:
    @each_model
    def test_lowered(self, name, kernels, agreement):
        stages = pt2e.static(CASES[name].model(), CASES[name].batches(), lower=True)
        assert onednn_kernels(pt2e.operators(stages.lowered)) == kernels
        assert not any("prepack" in each for each in pt2e.operators(stages.lowered))
        with known(pt2e_lowering_ignores_layout, when=name in ("residual_conv2d", "conv2d_then_linear")):
            assert_agree(stages.reference, stages.lowered, stages.inputs, agreement)
        assert_close_to_float(stages, CASES[name].sqnr)

    @pytest.mark.nightly
    @each_model
    def test_compiled(self, name, kernels, agreement):
        from torch._inductor import config, utils

        stages = pt2e.static(CASES[name].model(), CASES[name].batches())
        torch.compiler.reset()
        with config.patch(freezing=True):
            compiled = torch.compile(stages.reference)
            _, (code,) = utils.run_and_get_code(run, compiled, stages.inputs)
            assert onednn_kernels(re.findall(r"torch\.ops\.onednn\.(\w+)\.\w+\(", code)) == kernels
            assert_agree(stages.reference, compiled, stages.inputs, agreement)
