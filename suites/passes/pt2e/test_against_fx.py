"""PT2E and FX, given the same observers, must come to the same model."""

import pytest
import torch.ao.quantization as tq

from qtest import instantiate_backend_tests, parametrize
from qtest.graph import fx, pt2e
from qtest.graph.assertions import assert_agree
from qtest.graph.stages import run
from qtest.suites.passes.pt2e.graphs import CASES

pytestmark = [pytest.mark.torchao, pytest.mark.flow("pt2e", "fx")]


def both_flows(case):
    model, batches = case.model(), case.batches()
    mapping = tq.QConfigMapping().set_global(tq.default_per_channel_qconfig)
    return pt2e.static(model, batches), fx.static(model, batches, mapping)


@instantiate_backend_tests
class TestQuantizePT2EFX:
    @parametrize(
        "name",
        ["linear", "linear_relu", "linear_bn", "conv2d", "conv2d_bn_relu", "conv2d_depthwise"],
        name_fn=str,
    )
    def test_one_layer(self, name):
        """PT2E leaves the last output in float, where FX rounds it: by half a step, or one in a kernel."""
        new, old = both_flows(CASES[name])
        layer = next(old.lowered.children())
        steps = (run(new.reference, new.inputs) / layer.scale + layer.zero_point).clamp(0, 255)
        for stage, limit in [(old.reference, 0.51), (old.lowered, 1.01)]:
            assert (run(stage, old.inputs) / layer.scale + layer.zero_point - steps).abs().max() <= limit


@instantiate_backend_tests
class TestQuantizePT2EFXModels:
    @parametrize(
        "name", ["pool_between_conv2d", "residual_conv2d", "mobilenet_v2_relu", "resnet"], name_fn=str
    )
    def test_model(self, name):
        new, old = both_flows(CASES[name])
        assert_agree(new.reference, old.lowered, new.inputs, CASES[name].sqnr)
