"""Modules that FX does not trace into: untraceable, custom and standalone ones."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.ao import nn as aonn
from torch.ao import quantization as tq
from torch.ao.quantization.backend_config import BackendConfig
from torch.ao.quantization.fx.custom_config import ConvertCustomConfig, PrepareCustomConfig
from torch.ao.quantization.quantize_fx import convert_to_reference_fx

from qtest import instantiate_backend_tests, instantiate_parametrized_tests
from qtest.catalog.defects.passes.fx_custom import fx_layer_after_standalone_stays_float
from qtest.defects import known
from qtest.graph import fx, qconfigs
from qtest.graph.assertions import (
    assert_agree,
    assert_close_to_float,
    assert_kernels,
    assert_matches_reference,
    assert_outline,
    assert_preserves_float,
)
from qtest.graph.cases import Net
from qtest.graph.structure import outline
from qtest.suites.passes import by_hand
from qtest.suites.passes.cases import cases
from qtest.suites.passes.fx.parts import custom_configs, everywhere, observed
from qtest.suites.passes.inputs import rows

pytestmark = pytest.mark.flow("fx")


class Block(nn.Module):
    def __init__(self, linear=None):
        super().__init__()
        self.linear = linear or nn.Linear(4, 4)

    def forward(self, x):
        return self.linear(x)


class Branching(Block):
    def forward(self, x):
        return self.linear(x) if x.dim() == 2 else x


class ObservedBlock(Block):
    @classmethod
    def from_float(cls, block):
        observed_block = cls(block.linear)
        observed_block.qconfig = block.qconfig
        return observed_block


class QuantizedBlock(Block):
    @classmethod
    def from_observed(cls, block):
        block.linear.activation_post_process = block.activation_post_process
        return cls(aonn.quantized.Linear.from_float(block.linear))


def around(block):
    return Net(
        lambda m, x: m.last(m.block(m.first(x))), first=nn.Linear(4, 4), block=block, last=nn.Linear(4, 6)
    ).eval()


def quantized_ends():
    return PrepareCustomConfig().set_input_quantized_indexes([0]).set_output_quantized_indexes([0])


@instantiate_backend_tests
class TestQuantizeFx:
    @cases(
        "config",
        by_name=PrepareCustomConfig().set_non_traceable_module_names(["block"]),
        by_class=PrepareCustomConfig().set_non_traceable_module_classes([Branching]),
    )
    def test_untraceable_module_stays_in_float(self, config):
        stages = fx.static(around(Branching()), [(rows(),)], prepare_custom_config=config)
        assert_outline(stages.lowered, "q QuantizedLinear dq Branching q QuantizedLinear dq")
        assert not hasattr(stages.prepared.block.linear, "qconfig")
        assert_close_to_float(stages, 20)

    def test_custom_module(self):
        model, x = around(Block()), rows()
        stages = fx.static(model, [(x,)], **custom_configs(Block, ObservedBlock, QuantizedBlock))
        assert_outline(stages.prepared, "obs0 Linear obs1 ObservedBlock obs2 Linear obs3")
        assert_outline(stages.lowered, "q QuantizedLinear QuantizedBlock QuantizedLinear dq")
        inner, levels = stages.lowered.block.linear, 127 if qconfigs.reduces_range() else 255
        by_hand.assert_on_grid(inner.scale, inner.zero_point, model.block(model.first(x)), levels=levels)
        assert_close_to_float(stages, 20)

    def test_custom_module_with_two_users(self):
        model = Net(
            lambda m, x: (y := m.block(x)).sin() * m.last(y), block=Block(), last=nn.Linear(4, 4)
        ).eval()
        stages = fx.static(model, [(rows(),)], **custom_configs(Block, ObservedBlock, QuantizedBlock))
        assert_outline(stages.lowered, "q QuantizedBlock dq sin q QuantizedLinear mul dq")
        assert_close_to_float(stages, 15)

    @cases(
        "inner, outer_graph, inner_graph",
        float_ends=(
            PrepareCustomConfig(),
            "q QuantizedLinear dq GraphModule q QuantizedLinear dq",
            "q QuantizedLinear dq",
        ),
        quantized_ends=(
            quantized_ends(),
            "q QuantizedLinear GraphModule QuantizedLinear dq",
            "QuantizedLinear",
        ),
    )
    @cases(
        "setter, target",
        by_name=("set_standalone_module_name", "block"),
        by_class=("set_standalone_module_class", Block),
    )
    def test_standalone_module(self, inner, outer_graph, inner_graph, setter, target):
        config = getattr(PrepareCustomConfig(), setter)(target, None, (rows(),), inner, None)
        stages = fx.static(around(Block()), [(rows(),)], prepare_custom_config=config)
        assert_preserves_float(stages.original, stages.prepared, stages.inputs)
        assert_outline(stages.lowered.block, inner_graph)
        assert "QuantizedLinear(Reference)" in outline(stages.reference.block)
        assert_matches_reference(stages, 5)
        assert_close_to_float(stages, 20)
        in_float = partial(
            assert_outline, stages.lowered, "q QuantizedLinear dq GraphModule QuantizedLinear(Reference) q dq"
        )
        with known(
            fx_layer_after_standalone_stays_float, when=not inner.output_quantized_indexes, instead=in_float
        ):
            assert_outline(stages.lowered, outer_graph)

    def test_standalone_module_gets_a_quantized_input_from_a_float_one(self):
        model = Net(lambda m, x: m.block(x.sin()), block=Block()).eval()
        config = PrepareCustomConfig().set_standalone_module_name(
            "block", None, (rows(),), quantized_ends(), None
        )
        stages = fx.static(model, [(rows(),)], prepare_custom_config=config)
        assert_kernels(stages, "quantize linear dequantize")
        assert_close_to_float(stages, 22)

    def test_standalone_module_has_its_own_mapping(self):
        config = PrepareCustomConfig().set_standalone_module_class(Block, everywhere(), (rows(),), None, None)
        config.set_standalone_module_name(
            "block", everywhere(tq.default_dynamic_qconfig), (rows(),), None, None
        )
        assert_outline(observed(around(Block()), rows(), prepare_custom_config=config).block, "obs0 Linear")

    def test_standalone_module_has_its_own_backend(self):
        config = PrepareCustomConfig().set_standalone_module_name(
            "block", None, (rows(),), None, BackendConfig()
        )
        assert_outline(observed(around(Block()), rows(), prepare_custom_config=config).block, "Linear")

    def test_standalone_module_returns_one_tensor(self):
        config = PrepareCustomConfig().set_standalone_module_name("0", None, (rows(),), None, None)
        with pytest.raises(AssertionError, match="only supports returning simple value"):
            observed(nn.Sequential(Net(lambda m, x: (x, x))), rows(), prepare_custom_config=config)

    def test_listed_attributes_survive_each_pass(self):
        model = Block()
        model.kept, model.until_convert, model.dropped = 1, 2, 3
        config = PrepareCustomConfig().set_preserved_attributes(["kept", "until_convert", "absent"])
        prepared = copy.deepcopy(observed(model, rows(), prepare_custom_config=config))
        assert (prepared.kept, prepared.until_convert, hasattr(prepared, "dropped")) == (1, 2, False)
        reference = convert_to_reference_fx(
            prepared, ConvertCustomConfig().set_preserved_attributes(["kept"])
        )
        assert (reference.kept, hasattr(reference, "until_convert")) == (1, False)

    def test_custom_dictionaries_are_deprecated(self):
        model = Block()
        model.kept, config = 1, {"preserved_attributes": ["kept"]}
        with pytest.warns(FutureWarning, match="prepare_custom_config_dict"):
            prepared = observed(model, rows(), prepare_custom_config=config)
        with pytest.warns(FutureWarning, match="convert_custom_config_dict"):
            assert convert_to_reference_fx(prepared, config).kept == 1


@instantiate_parametrized_tests
class TestQuantizeFxReference:
    def test_custom_module_that_is_called_twice_is_swapped_once(self):
        model, configs = (
            Net(lambda m, x: m.block(m.block(x)), block=Block()),
            custom_configs(Block, ObservedBlock, None),
        )
        prepared = observed(model, rows(), prepare_custom_config=configs["prepare_custom_config"])
        assert_outline(prepared, "obs0 ObservedBlock obs1 ObservedBlock obs2")

    def test_standalone_module_takes_only_its_listed_inputs_quantized(self):
        class Sum(nn.Module):
            def forward(self, first, second, third):
                return first + second + third

        inner = PrepareCustomConfig().set_input_quantized_indexes([1])
        config = PrepareCustomConfig().set_standalone_module_name("block", None, (), inner, None)
        model = Net(lambda m, x: m.block(x.sin(), y := x.cos(), third=x.tan()) * y.exp(), block=Sum()).eval()
        reference = convert_to_reference_fx(
            observed(copy.deepcopy(model), x := torch.rand(16, 4), prepare_custom_config=config)
        )
        (call,) = reference.graph.find_nodes(op="call_module", target="block")
        assert [node.target for node in call.all_input_nodes] == ["sin", torch.quantize_per_tensor, "tan"]
        assert_agree(model, reference, (x,), 25)
