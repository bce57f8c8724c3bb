"""The reference models of `convert_to_reference_fx`, which call no quantized kernel."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao import quantization as tq
from torch.ao.quantization.backend_config.native import get_test_only_legacy_native_backend_config
from torch.ao.quantization.fx import graph_module
from torch.ao.quantization.quantize_fx import (
    _convert_to_reference_decomposed_fx,
    convert_fx,
    convert_to_reference_fx,
    prepare_qat_fx,
)

from qtest import instantiate_parametrized_tests
from qtest.graph.assertions import assert_outline, assert_preserves_float
from qtest.graph.cases import Net, randomize_norms
from qtest.suites.passes import by_hand
from qtest.suites.passes.cases import cases
from qtest.suites.passes.fx.parts import PLAIN, everywhere, observed
from qtest.suites.passes.inputs import images, rows

pytestmark = pytest.mark.flow("fx")

Q, DQ = "quantize_per_tensor.default", "dequantize_per_tensor.default"

each_convert = cases(
    "convert", quantized=convert_to_reference_fx, decomposed=_convert_to_reference_decomposed_fx
)
each_granularity = cases("per_channel", per_tensor=False, per_channel=True)


def as_module():
    return nn.Sequential(nn.Linear(4, 6))


def as_function():
    return Net(lambda m, x: F.linear(x, m.weight, m.bias), weight=torch.randn(6, 4), bias=torch.randn(6))


def with_weights(per_channel):
    return everywhere(PLAIN._replace(weight=tq.default_per_channel_weight_observer) if per_channel else PLAIN)


@instantiate_parametrized_tests
class TestQuantizeFx:
    @each_convert
    @each_granularity
    @cases("build", module=as_module, function=as_function)
    def test_reference_arithmetic(self, convert, per_channel, build):
        model, x = build(), rows()
        output_grid, rounded = by_hand.grid(model(x)), by_hand.with_snapped_weights(model, per_channel)
        reference = convert(observed(model, x, mapping=with_weights(per_channel)))
        by_hand.assert_nearest(reference(x), rounded(by_hand.snap(x, *by_hand.grid(x))), *output_grid)

    def test_decomposed_reference_uses_plain_integers(self):
        reference = _convert_to_reference_decomposed_fx(
            observed(as_function(), rows(), mapping=with_weights(True))
        )
        weight = "quantize_per_channel.default dequantize_per_channel.default"
        assert_outline(reference, f"{Q} {DQ} {weight} linear {Q} {DQ}")
        grids = [node.args[-3:] for node in reference.graph.nodes if node.name.startswith("quantize")]
        assert grids == [(0, 255, torch.uint8), (-128, 127, torch.int8), (0, 255, torch.uint8)]

    def test_decomposed_reference_keeps_a_narrow_range(self):
        narrow = tq.QConfig(
            tq.MinMaxObserver.with_args(reduce_range=True), PLAIN.weight.with_args(quant_min=-7, quant_max=7)
        )
        reference = _convert_to_reference_decomposed_fx(
            observed(as_module(), rows(), mapping=everywhere(narrow))
        )
        assert int(reference.get_submodule("0").get_quantized_weight().int().abs().max()) == 7
        assert len(reference(torch.randn(500, 4) * 9).unique()) <= 128

    @each_convert
    def test_dynamic_reference_rounds_each_input_on_its_own_grid(self, convert, monkeypatch):
        monkeypatch.setattr(torch.backends.quantized, "engine", "qnnpack")  # It takes all 8 bits.
        model, x = as_function(), rows() * 5
        rounded = by_hand.with_snapped_weights(model)
        reference = convert(observed(model, rows(), mapping=everywhere(tq.default_dynamic_qconfig)))
        torch.testing.assert_close(
            reference(x), rounded(by_hand.snap(x, *by_hand.grid(x))), atol=1e-3, rtol=0
        )

    @cases(
        "convert, expected",
        quantized=(convert_to_reference_fx, "to dq"),
        decomposed=(
            _convert_to_reference_decomposed_fx,
            "convert_element_type.no_fuse convert_element_type.no_fuse",
        ),
    )
    def test_float16_reference(self, convert, expected):
        backend, x = get_test_only_legacy_native_backend_config(), rows()
        mapping = everywhere(tq.float16_static_qconfig)
        prepared = observed(nn.Sequential(nn.Sigmoid()), x, mapping=mapping, backend_config=backend)
        reference = convert(prepared, backend_config=backend)
        assert_outline(reference, f"{expected} Sigmoid {expected}")
        assert torch.equal(reference(x), x.half().float().sigmoid().half().float())

    def test_float16_operators_stay_as_they_are_when_lowered(self):
        backend, x = get_test_only_legacy_native_backend_config(), rows()
        model = Net(lambda m, x: F.linear(x.sigmoid(), m.w, m.b), w=torch.randn(6, 4), b=torch.randn(6))
        prepared = observed(model, x, mapping=everywhere(tq.float16_static_qconfig), backend_config=backend)
        assert_outline(
            convert_fx(prepared, backend_config=backend), "to dq sigmoid to dq to dq to dq linear to dq"
        )

    def test_observer_may_convert_itself(self):
        class Doubling(tq.MinMaxObserver):
            def convert(self, model, node):
                node.op, node.target, node.args = "call_function", torch.mul, (*node.args, 2)

        mapping, x = everywhere(PLAIN._replace(activation=Doubling)), rows()
        reference = _convert_to_reference_decomposed_fx(
            observed(nn.Sequential(nn.ReLU()), x, mapping=mapping)
        )
        assert torch.equal(reference(x), 4 * x.relu())

    @each_convert
    def test_observers_between_float_layers_are_dropped(self, convert):
        model = as_module()
        mapping = everywhere().set_module_name("0", None)
        assert_preserves_float(
            copy.deepcopy(model), convert(observed(model, rows()), qconfig_mapping=mapping), (rows(),)
        )

    def test_trained_weights_are_folded_into_the_reference(self):
        conv, norm = nn.Conv2d(4, 4, 1), randomize_norms(nn.BatchNorm2d(4))
        prepared = prepare_qat_fx(
            nn.Sequential(conv, norm, nn.ReLU()), everywhere(tq.default_qat_qconfig), (images(),)
        )
        before = conv.weight.clone()
        by_hand.descend(prepared, prepared(images()).square().mean())
        folded = convert_to_reference_fx(prepared).get_submodule("0.0")
        assert not torch.equal(conv.weight, before)
        torch.testing.assert_close((folded.weight, folded.bias), by_hand.fold(conv, norm))

    def test_convert_leaves_no_observers_or_qconfigs(self):
        reference = convert_to_reference_fx(observed(as_module(), rows()))
        assert [name for name, module in reference.named_modules() if not hasattr(module, "qconfig")] == [
            "",
            "0",
        ]
        with pytest.raises(AssertionError, match="must be produced by prepare_fx"):
            convert_to_reference_fx(reference)

    def test_qconfigs_stay_on_request(self):
        prepared = observed(nn.Sequential(nn.ReLU()), rows())
        assert convert_to_reference_fx(prepared, _remove_qconfig=False).get_submodule("0").qconfig is not None

    def test_convert_needs_a_graph(self):
        with pytest.raises(ValueError, match=r"must be a GraphModule, Got type:.*Sequential"):
            convert_fx(as_module())

    def test_backend_dictionary_is_deprecated(self):
        with pytest.warns(FutureWarning, match="backend_config_dict"):
            prepared = observed(as_module(), rows(), backend_config={"name": "empty"})
        with pytest.warns(FutureWarning, match="backend_config_dict"):
            assert_outline(convert_fx(prepared, backend_config={"name": "empty"}), "Linear")

    @cases(
        "kind, implied",
        fused=(graph_module.FusedGraphModule, ()),
        observed=(graph_module.ObservedGraphModule, ("_is_qat",)),
        standalone=(
            graph_module.ObservedStandaloneGraphModule,
            ("_is_qat", "_standalone_module_input_quantized_idxs"),
        ),
        quantized=(graph_module.QuantizedGraphModule, ()),
    )
    def test_graph_module_keeps_its_attributes_in_a_copy(self, kind, implied):
        traced, names = (
            torch.fx.symbolic_trace(as_module()),
            ("kept", "_is_qat", "_standalone_module_input_quantized_idxs"),
        )
        for name in names:
            setattr(traced, name, [name])
        original = kind(traced, traced.graph, {"kept"})
        copied = copy.deepcopy(original)
        assert [name for name in names if getattr(copied, name, None) == [name]] == ["kept", *implied]
        assert isinstance(copied, kind) and copied.kept is not original.kept
        assert_preserves_float(traced, copied, (rows(),))
