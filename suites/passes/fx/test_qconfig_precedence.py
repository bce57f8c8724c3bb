"""Which qconfig of a mapping reaches which node."""

import operator
from collections import OrderedDict

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq
from torch.ao.nn import qat
from torch.ao.quantization.quantize_fx import convert_to_reference_fx, prepare_fx, prepare_qat_fx

from qtest import instantiate_parametrized_tests
from qtest.graph.assertions import assert_outline, assert_preserves_float
from qtest.graph.cases import Net
from qtest.suites.passes.cases import cases
from qtest.suites.passes.fx.parts import PLAIN, everywhere, observed
from qtest.suites.passes.inputs import rows

pytestmark = pytest.mark.flow("fx")

REFERENCE = "QuantizedLinear(Reference)"


def marked(mark):
    """A qconfig that its observers give away, by their highest integer."""
    return PLAIN._replace(activation=tq.MinMaxObserver.with_args(quant_min=0, quant_max=mark))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        return (self.first(x) + x) + self.second(x)


def blocks():
    return nn.Sequential(OrderedDict(head=Block(), body=nn.Sequential(Block())))


def marks(prepared):
    """The mark of the observer after each linear layer and each addition, in order."""
    observers = (
        next(iter(node.users))
        for node in prepared.graph.nodes
        if "activation" not in node.name and node.users
    )
    return [prepared.get_submodule(node.target).quant_max for node in observers][1:]


def two_linears():
    return nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))


def by_type(qconfig, *kinds):
    return tq.QConfigMapping.from_dict({"object_type": [(kind, qconfig) for kind in kinds]})


@instantiate_parametrized_tests
class TestQuantizeFx:
    # Each block gives four marks: first, add, second, add.
    @cases(
        "settings, expected",
        module_type=({"object_type": [(nn.Linear, 2)]}, [2, 1, 2, 1, 2, 1, 2, 1]),
        function=({"object_type": [(operator.add, 2)]}, [1, 2, 1, 2, 1, 2, 1, 2]),
        enclosing_type_over_function=(
            {"object_type": [(Block, 3), (operator.add, 2)]},
            [1, 3, 1, 3, 1, 3, 1, 3],
        ),
        regex_over_type=(
            {"object_type": [(nn.Linear, 2)], "module_name_regex": [(r".*\.sec", 3)]},
            [2, 1, 3, 1, 2, 1, 3, 1],
        ),
        regex_from_the_start=({"module_name_regex": [("first", 2), ("he", 3)]}, [3, 3, 3, 3, 1, 1, 1, 1]),
        first_regex_wins=({"module_name_regex": [("body.*t", 2), ("body", 3)]}, [1, 1, 1, 1, 2, 3, 3, 3]),
        name_over_regex=(
            {"module_name_regex": [("head", 2)], "module_name": [("head.first", 3)]},
            [3, 2, 2, 2, 1, 1, 1, 1],
        ),
        nearest_name_wins=({"module_name": [("body.0.second", 3), ("body", 2)]}, [1, 1, 1, 1, 2, 2, 3, 2]),
        order_over_name=(
            {"module_name": [("head", 2)], "module_name_object_type_order": [("head", nn.Linear, 1, 3)]},
            [2, 2, 3, 2, 1, 1, 1, 1],
        ),
        order_counts_in_each_module=(
            {"module_name_object_type_order": [("body.0", operator.add, 1, 2), ("body.0", nn.Linear, 0, 3)]},
            [1, 1, 1, 1, 3, 1, 1, 2],
        ),
    )
    def test_precedence(self, settings, expected):
        styles = {
            style: [(*key, marked(mark)) for *key, mark in entries] for style, entries in settings.items()
        }
        mapping = tq.QConfigMapping.from_dict({"": marked(1), **styles})
        assert marks(prepare_fx(blocks().eval(), mapping, (rows(),))) == expected

    @cases(
        "mapping, expected",
        by_method=(everywhere().set_object_type("mean", None), "obs0 Linear obs1 mean"),
        by_name=(everywhere().set_module_name("0", None), "Linear mean"),
        by_enclosing_type=(tq.QConfigMapping().set_object_type(Net, PLAIN), "Linear obs0 mean obs0"),
    )
    def test_qconfig_of_a_method(self, mapping, expected):
        model = nn.Sequential(Net(lambda m, x: m.linear(x).mean(1), linear=nn.Linear(4, 4)))
        assert_outline(observed(model, rows(), mapping=mapping), expected)

    def test_none_leaves_a_layer_in_float(self):
        mapping = everywhere().set_module_name("0", None)
        reference = convert_to_reference_fx(observed(two_linears(), rows(), mapping=mapping))
        assert_outline(reference, f"Linear q dq {REFERENCE} q dq")

    def test_fused_module_takes_the_qconfig_of_its_parts(self):
        model, mapping = nn.Sequential(nn.Linear(4, 4), nn.ReLU()), by_type(PLAIN, nn.Linear, nn.ReLU)
        assert_outline(observed(model, rows(), mapping=mapping), "obs0 LinearReLU obs1")
        assert list(mapping.object_type_qconfigs) == [nn.Linear, nn.ReLU]

    def test_parts_of_a_fused_module_must_agree(self):
        with pytest.raises(LookupError, match=r"same qconfigs for all module types.*offending type.*ReLU"):
            observed(nn.Sequential(nn.Linear(4, 4), nn.ReLU()), rows(), mapping=by_type(PLAIN, nn.Linear))

    def test_qat_module_takes_the_qconfig_of_its_float_type(self):
        mapping = by_type(tq.default_qat_qconfig, nn.Linear)
        prepared = prepare_qat_fx(two_linears().train(), mapping, (rows(),))
        prepared(rows())
        reference = convert_to_reference_fx(prepared, qconfig_mapping=mapping)
        assert_outline(reference, f"q dq {REFERENCE} q dq {REFERENCE} q dq")

    def test_dictionary_is_a_deprecated_mapping(self):
        settings = {"": PLAIN, "module_name": [("1", None)]}
        with pytest.warns(FutureWarning, match="QConfig dictionary to prepare is deprecated"):
            prepared = observed(two_linears(), rows(), mapping=settings)
        settings["module_name"].append(("0", None))
        with pytest.warns(FutureWarning, match="QConfig dictionary to convert is deprecated"):
            assert_outline(convert_to_reference_fx(prepared, qconfig_mapping=settings), "Linear Linear")

    def test_convert_may_take_a_layer_back_to_float(self):
        mapping = everywhere().set_module_name("1", None)
        reference = convert_to_reference_fx(observed(two_linears(), rows()), qconfig_mapping=mapping)
        assert_outline(reference, f"q dq {REFERENCE} q dq Linear")

    def test_convert_may_take_a_trained_model_back_to_float(self):
        model, nothing = two_linears(), everywhere(tq.default_qat_qconfig).set_object_type(nn.Linear, None)
        prepared = prepare_qat_fx(model.train(), everywhere(tq.default_qat_qconfig), (rows(),))
        prepared(rows())
        assert_preserves_float(model, convert_to_reference_fx(prepared, qconfig_mapping=nothing), (rows(),))

    @cases(
        "at_convert, message",
        other_global=(
            {"": marked(9), "module_name": [("0", PLAIN)]},
            "Expected global qconfigs to be the same",
        ),
        missing_name=({"": PLAIN}, "Missing key module_name 0"),
        changed_name=(
            {"": PLAIN, "module_name": [("0", marked(9))]},
            "same qconfig as prepare for key module_name 0",
        ),
        added_name=(
            {"": PLAIN, "module_name": [("0", PLAIN), ("1", marked(9))]},
            "Expected k _1 to have the same",
        ),
    )
    def test_convert_may_not_change_a_qconfig(self, at_convert, message):
        prepared = observed(two_linears(), rows(), mapping=everywhere().set_module_name("0", PLAIN))
        with pytest.raises(AssertionError, match=message):
            convert_to_reference_fx(prepared, qconfig_mapping=tq.QConfigMapping.from_dict(at_convert))

    def test_mapping_must_be_a_mapping(self):
        with pytest.raises(AssertionError, match="qconfig_mapping must be a QConfigMapping"):
            prepare_fx(two_linears(), PLAIN, (rows(),))
        with pytest.raises(AssertionError, match="_equalization_config must be a QConfigMapping"):
            observed(two_linears(), rows(), _equalization_config=PLAIN)
        with pytest.raises(AssertionError, match="qconfig_mapping must be None or a QConfigMapping"):
            convert_to_reference_fx(observed(two_linears(), torch.randn(2, 4)), qconfig_mapping=PLAIN)

    @cases(
        "mapping, kinds",
        by_name=(everywhere(tq.default_qat_qconfig).set_module_name("0", None), [nn.Linear, qat.Linear]),
        by_type=(by_type(tq.default_qat_qconfig, nn.Linear), [qat.Linear] * 2),
    )
    def test_only_layers_with_a_qconfig_become_training_modules(self, mapping, kinds):
        prepared = prepare_qat_fx(two_linears(), mapping, ())
        assert [type(prepared.get_submodule(name)) for name in "01"] == kinds

    def test_convert_gives_a_fused_module_the_qconfig_of_its_parts(self):
        model, mapping = nn.Sequential(nn.Linear(4, 4), nn.ReLU()), by_type(PLAIN, nn.Linear, nn.ReLU)
        reference = convert_to_reference_fx(observed(model, rows(), mapping=mapping), qconfig_mapping=mapping)
        assert_outline(reference, "q dq LinearReLU q dq")
