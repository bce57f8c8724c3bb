"""Static quantization with FX, from the float model down to the kernels."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao import quantization as tq
from torch.ao.nn.quantized import FloatFunctional
from torch.ao.quantization.fx.custom_config import PrepareCustomConfig
from torch.ao.quantization.quantize_fx import convert_fx

from qtest import instantiate_backend_tests
from qtest.catalog.defects.passes.fx import fx_onednn_mapping_rejects_conv_transpose
from qtest.defects import known
from qtest.graph import fx, qconfigs
from qtest.graph.assertions import assert_agree, assert_close_to_float, assert_outline
from qtest.graph.cases import Net, narrowing_batches
from qtest.graph.stages import run
from qtest.suites.passes import by_hand
from qtest.suites.passes.cases import cases
from qtest.suites.passes.fx.parts import observed
from qtest.suites.passes.inputs import images, rows

pytestmark = pytest.mark.flow("fx")


@instantiate_backend_tests
class TestQuantizeFx:
    def test_linear(self, backend):
        """Prepare, calibrate and convert, with each number worked out by hand."""
        linear, batches = nn.Linear(4, 6), narrowing_batches(16, 4)
        stages = fx.static(nn.Sequential(linear).eval(), batches)
        assert_outline(stages.prepared, "obs0 Linear obs1")
        assert_outline(stages.reference, "q dq QuantizedLinear(Reference) q dq")
        assert_outline(stages.lowered, "q QuantizedLinear dq")

        inputs, levels = [x for (x,) in batches], 127 if qconfigs.reduces_range() else 255
        outputs = [linear(x) for x in inputs]
        lowered = stages.lowered.get_submodule("0")
        by_hand.assert_on_grid(lowered.scale, lowered.zero_point, *outputs, levels=levels)
        weight = by_hand.snap_weight(linear.weight, per_channel=backend.engine != "qnnpack")
        torch.testing.assert_close(lowered.weight().dequantize(), weight)
        exact = F.linear(by_hand.snap(inputs[0], *by_hand.grid(*inputs, levels=levels)), weight, linear.bias)
        by_hand.assert_nearest(run(stages.lowered, batches[0]), exact, lowered.scale, lowered.zero_point)

    def test_quantized_input_and_output(self):
        model, x = nn.Sequential(nn.Linear(4, 6)).eval(), rows()
        config = PrepareCustomConfig().set_input_quantized_indexes([0]).set_output_quantized_indexes([0])
        prepared = observed(model, x, mapping=qconfigs.static_mapping(), prepare_custom_config=config)
        assert_outline(prepared, "Linear obs0")
        lowered = convert_fx(prepared)
        assert_outline(lowered, "QuantizedLinear")
        result = lowered(torch.quantize_per_tensor(x, *by_hand.grid(x, levels=127), torch.quint8))
        torch.testing.assert_close(result.dequantize(), model(x), atol=0.2, rtol=0)

    @cases(
        "layer, scale, zero_point",
        sigmoid=(nn.Sigmoid, 1 / 256, 0),
        hardsigmoid=(nn.Hardsigmoid, 1 / 256, 0),
        tanh=(nn.Tanh, 1 / 128, 128),
        softmax=(lambda: nn.Softmax(1), 1 / 256, 0),
    )
    def test_bounded_operator_has_a_fixed_grid(self, layer, scale, zero_point):
        config = PrepareCustomConfig().set_output_quantized_indexes([0])
        stages = fx.static(nn.Sequential(layer()).eval(), [(rows(),)], prepare_custom_config=config)
        result = run(stages.lowered, stages.inputs)
        assert (result.q_scale(), result.q_zero_point()) == (scale, zero_point)

    def test_float_functional_becomes_plain_arithmetic(self):
        def forward(m, x):
            y = m.ff.mul(m.ff.add_relu(m.a(x), x), m.ff.add(x, x))
            return m.ff.cat([m.ff.matmul(y, x), m.ff.mul_scalar(m.ff.add_scalar(y, 1.5), 0.5)], 2)

        stages = fx.static(
            nn.Sequential(Net(forward, a=nn.Conv2d(4, 4, 1), ff=FloatFunctional())).eval(), [(images(),)]
        )
        assert_outline(stages.lowered, "q QuantizedConv2d add_relu add mul matmul add mul cat dq")
        assert_agree(stages.original, stages.prepared, stages.inputs, 90)

    @cases("training", static=False, qat=True)
    def test_default_mapping(self, training, backend):
        model = nn.Sequential(nn.Conv2d(4, 4, 1), nn.ReLU(), nn.ConvTranspose2d(4, 4, 2)).eval()
        make = tq.get_default_qat_qconfig_mapping if training else tq.get_default_qconfig_mapping
        with known(fx_onednn_mapping_rejects_conv_transpose):
            stages = (fx.qat if training else fx.static)(model, [(images(),)], make(backend.engine))
        assert_outline(stages.lowered, "q QuantizedConvReLU2d QuantizedConvTranspose2d dq")
        assert_close_to_float(stages, 20)
