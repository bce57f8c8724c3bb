"""What `convert_fx` makes of weights, sizes and dynamic layers."""

import operator
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao import quantization as tq
from torch.ao.quantization.fx.graph_module import QuantizedGraphModule
from torch.ao.quantization.fx.lower_to_fbgemm import lower_to_fbgemm
from torch.ao.quantization.fx.lower_to_qnnpack import lower_to_qnnpack
from torch.ao.quantization.quantize_fx import convert_fx

from qtest import instantiate_backend_tests
from qtest.catalog.defects.passes.fx import (
    fx_state_dict_loses_nested_weights,
    fx_static_after_dynamic_stays_float,
)
from qtest.defects import known
from qtest.graph import fx, qconfigs
from qtest.graph.assertions import (
    assert_agree,
    assert_close_to_float,
    assert_kernels,
    assert_outline,
    assert_preserves_float,
)
from qtest.graph.cases import Net
from qtest.graph.structure import outline
from qtest.suites.passes import by_hand
from qtest.suites.passes.cases import cases
from qtest.suites.passes.engines import skip_without_float16_weights
from qtest.suites.passes.fx.parts import everywhere, observed
from qtest.suites.passes.inputs import rows

pytestmark = pytest.mark.flow("fx")


def functional_linear(forward=lambda m, x: F.linear(x, m.w, m.b)):
    return Net(forward, w=torch.randn(6, 4), b=torch.randn(6), relu=nn.ReLU()).eval()


def lower(model, x, **options):
    return convert_fx(observed(model, x, mapping=qconfigs.static_mapping()), **options)


@instantiate_backend_tests
class TestQuantizeFx:
    def test_functional_weights_are_packed_once(self):
        lowered = lower(functional_linear(), rows())
        assert_outline(lowered, "q linear dq")
        assert not list(lowered.parameters())

    @cases("nested", at_the_root=False, in_a_submodule=True)
    def test_packed_weights_travel_in_the_state_dict(self, nested):
        def build():
            return Net(lambda m, x: m.block(x), block=functional_linear()) if nested else functional_linear()

        x = rows()
        source, target = lower(build(), x), lower(build(), x / 9)
        with known(fx_state_dict_loses_nested_weights, when=nested):
            target.load_state_dict(source.state_dict())
        assert torch.equal(target(x), source(x))

    def test_weight_computed_from_constants_is_folded(self):
        stages = fx.static(functional_linear(lambda m, x: F.linear(x, m.w.sin().flip(0))), [(rows(),)])
        assert_close_to_float(stages, 22)

    def test_weight_computed_from_the_input_is_packed_at_each_call(self):
        stages = fx.static(Net(lambda m, x: F.linear(x, x.sin(), None)).eval(), [(rows(),)])
        assert "linear_prepack linear" in outline(stages.lowered)
        assert_close_to_float(stages, 22)

    def test_original_weights_are_kept_on_request(self):
        def forward(m, x):
            return F.linear(F.linear(x, m.w, m.b), m.v, None)

        model = Net(forward, w=torch.randn(6, 4), b=torch.randn(6), v=torch.randn(3, 6))
        kept = lower(model, rows(), keep_original_weights=True).original_weights_lookup
        assert list(kept) == ["_packed_weight_0", "_packed_weight_1"]
        torch.testing.assert_close(
            [kept["_packed_weight_0"][0], kept["_packed_weight_1"][0]], [model.w, model.v]
        )
        assert not hasattr(lower(model, rows()), "original_weights_lookup")

    def test_sizes_are_read_without_dequantizing(self):
        model = Net(lambda m, x: (y := m.a(x)).reshape(y.shape[1], y.size(0)), a=nn.Linear(4, 6))
        assert_outline(lower(model, rows()), "q QuantizedLinear getattr getitem size reshape dq")

    def test_operator_without_a_qconfig_is_not_lowered(self):
        model = Net(lambda m, x: m.b(m.a(x) + x), a=nn.Linear(4, 4), b=nn.Linear(4, 4)).eval()
        stages = fx.static(model, [(rows(),)], qconfigs.static_mapping().set_object_type(operator.add, None))
        assert_outline(stages.lowered, "q QuantizedLinear dq add q QuantizedLinear dq")

    @cases(
        "dynamic, kernels",
        first=("0", "linear_dynamic quantize linear dequantize"),
        second=("1", "quantize linear dequantize linear_dynamic"),
    )
    def test_static_and_dynamic_layers_in_one_model(self, dynamic, kernels):
        mapping = qconfigs.static_mapping().set_module_name(dynamic, tq.default_dynamic_qconfig)
        stages = fx.static(nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 4)).eval(), [(rows(),)], mapping)
        assert_close_to_float(stages, 20)
        in_float = partial(
            assert_outline, stages.lowered, "DynamicQuantizedLinear QuantizedLinear(Reference) q dq"
        )
        with known(fx_static_after_dynamic_stays_float, when=dynamic == "0", instead=in_float):
            assert_kernels(stages, kernels)

    def test_quantized_graph_module_saves_packed_weights(self):
        x = rows()
        source, target = (lower(functional_linear(), x) for _ in range(2))
        source, target = (QuantizedGraphModule(model, model.graph, set()) for model in (source, target))
        target.load_state_dict(source.state_dict())
        assert torch.equal(target(x), source(x))

    @cases("lower_later", fbgemm=lower_to_fbgemm, qnnpack=lower_to_qnnpack)
    def test_reference_model_can_be_lowered_later(self, lower_later):
        stages = fx.static(nn.Sequential(nn.Linear(4, 6)).eval(), [(rows(),)])
        lowered = lower_later(stages.reference, {}, {})
        assert_outline(lowered, "q QuantizedLinear dq")
        assert_preserves_float(stages.lowered, lowered, stages.inputs)
        assert not hasattr(lowered, "original_weights_lookup")

    def test_lowered_model_can_be_scripted(self):
        model = Net(
            lambda m, x: F.linear(F.relu(m.a(x) + x), m.w, None), a=nn.Linear(4, 4), w=torch.randn(6, 4)
        )
        lowered = lower(model, rows())
        assert_preserves_float(lowered, torch.jit.script(lowered), (rows(),))

    @cases(
        "forward, kernel",
        linear=(lambda m, x: F.linear(x, m.w, m.b), "linear_dynamic_fp16"),
        relu_module=(lambda m, x: m.relu(F.linear(x, m.w, m.b)), "linear_relu_dynamic_fp16"),
    )
    def test_dynamic_float16(self, forward, kernel):
        skip_without_float16_weights()
        model, x = functional_linear(forward), rows()
        lowered = convert_fx(observed(model, x, mapping=everywhere(tq.float16_dynamic_qconfig)))
        assert_outline(lowered, kernel)
        model.w.data = model.w.half().float()
        assert_preserves_float(model, lowered, (x,))

    @cases(
        "cell",
        lstm=nn.LSTMCell,
        gru=nn.GRUCell,
        rnn=nn.RNNCell,
        rnn_relu=partial(nn.RNNCell, nonlinearity="relu"),
    )
    def test_dynamic_cell(self, cell):
        stages = fx.dynamic(nn.Sequential(cell(4, 12)).eval(), [(rows(),)], tq.default_dynamic_qconfig)
        assert_outline(stages.lowered, f"DynamicQuantized{type(stages.original[0]).__name__}")
        assert_agree(by_hand.with_snapped_weights(stages.original), stages.reference, stages.inputs, 30)
        assert_close_to_float(stages, 25)
