"""What the numeric suite knows about each operator: its relatives, its types, its inputs and its weight."""

import operator
import re

import pytest
import torch
import torch.ao.nn.quantized as nnq
import torch.ao.quantization as tq
import torch.nn.functional as F
from torch import nn
from torch.ao.nn import intrinsic
from torch.ao.ns import _numeric_suite_fx as ns
from torch.ao.ns.fx import mappings, n_shadows_utils, utils, weight_utils

from qtest import instantiate_parametrized_tests
from qtest.catalog.defects.passes.numeric_suite import numeric_suite_keyword_input
from qtest.defects import known
from qtest.suites.passes.cases import cases
from qtest.suites.passes.numeric_suite.chains import last_call, traced

pytestmark = pytest.mark.flow("numeric_suite", "fx")

Kind = utils.NodeInputOrOutputType
quantized = torch.ops.quantized


def root_name(op):
    """``conv2d`` for every spelling of a 2-d convolution, fused or not."""
    name = getattr(op, "__name__", op).replace("_", "").lower().replace("nondynamicallyquantizable", "")
    name = re.sub(r"^bnrelu", "batchnorm", name)
    name = re.sub(r"(?<=^linear).*", "", name)
    return re.sub(r"(?<=^conv)(bn|add)?(relu)?|(?<=^conv\dd)relu|(?<=^add|^mul)relu", "", name)


@instantiate_parametrized_tests
class TestFXGraphMatcher:
    def test_related_operators_share_a_name(self):
        related = mappings.get_base_name_to_sets_of_related_ops()
        names = {key: {root_name(op) for op in ops if op} for key, ops in related.items()}
        mixed = [found for found in names.values() if len(found) > 1]
        # The transposed functions have no fused form, and are joined through the None that stands for it.
        assert mixed in ([], [{f"convtranspose{rank}d" for rank in (1, 2, 3)}])
        assert sum(map(len, related.values())) >= 215
        for group in [
            (
                nn.Conv1d,
                nnq.Conv1d,
                intrinsic.ConvBn1d,
                intrinsic.qat.ConvBn1d,
                intrinsic.quantized.ConvReLU1d,
            ),
            (nn.Conv2d, intrinsic.ConvAdd2d, intrinsic.quantized.ConvAddReLU2d),
            (
                nn.Linear,
                nn.modules.linear.NonDynamicallyQuantizableLinear,
                nnq.dynamic.Linear,
                intrinsic.LinearTanh,
            ),
            (nn.LSTM, torch.ao.nn.quantized.reference.LSTM, nnq.dynamic.LSTM),
            (nn.Embedding, nnq.Embedding),
            (operator.add, torch.add, quantized.add, quantized.add_relu),
            (F.layer_norm, quantized.layer_norm),
            (torch.min,),
            (torch.max,),
        ]:
            (name,) = {mappings.get_base_name_for_op(related, op) for op in group}
            assert name is not None
        assert mappings.get_base_name_for_op(related, torch.erf) is None

    def test_adding_operators(self):
        related = {"0": {"a"}, "1": {"b"}, "3": {"c"}}
        mappings.add_op_to_sets_of_related_ops(related, "d", "b")
        mappings.add_op_to_sets_of_related_ops(related, "e", None)
        assert related == {"0": {"a"}, "1": {"b", "d"}, "2": {"e"}, "3": {"c"}}
        for name in ("0", "1"):
            del related[name]
            mappings.add_op_to_sets_of_related_ops(related, "h", None)
            assert related[name] == {"h"}
        with pytest.raises(AssertionError, match="g was not found"):
            mappings.add_op_to_sets_of_related_ops(related, "f", "g")

    def test_operators_that_only_move_values_take_either_type(self):
        pools = [f"{kind}pool{rank}d" for kind in ("avg", "max", "adaptiveavg") for rank in (1, 2, 3)]
        shared = {
            *pools,
            "dropout",
            "hardsigmoid",
            "hardtanh",
            "pixelshuffle",
            "pixelunshuffle",
            "relu",
            "relu6",
        }
        shared |= {"sigmoid", "tanh"}
        functions = (
            "add cat chunk clamp flatten floordiv interpolate max mean min narrow repeatinterleave sort"
        )
        expected = {
            "mods": shared | {"identity"},
            "funs": shared | {*functions.split(), "squeeze", "stack", "transpose", "unsqueeze"},
            "meths": {"hardsigmoid", "relu", "sigmoid", "tanh"},
        }
        types = mappings.get_node_type_to_io_type_map()
        assert {
            kind: {*map(root_name, types[f"{kind}_io_type_fp32_or_int8"])} for kind in expected
        } == expected

    def test_each_quantized_operator_has_a_float_one(self):
        types = mappings.get_node_type_to_io_type_map()
        for kind, size in [("funs", 16), ("mods", 30)]:
            assert len(types[f"{kind}_io_type_int8"]) >= size
            assert {*map(root_name, types[f"{kind}_io_type_int8"])} <= {
                *map(root_name, types[f"{kind}_io_type_fp32"])
            }

    def test_weights_are_read_as_each_kind_of_module_stores_them(self):
        extractors = weight_utils.get_op_to_type_to_weight_extraction_fn()["call_module"]
        assert len(extractors) >= 35
        for kind, extract in extractors.items():
            if kind.__name__ != "LSTM":
                packed, wrapped = ".quantized." in kind.__module__, kind.__module__.endswith(".fused")
                expected = "weight_bias_0" if packed else "0_weight_detach" if wrapped else "weight_detach"
                assert extract is getattr(weight_utils, f"mod_{expected}"), kind

    @cases(
        "function, grid",
        module=(lambda m, x: m.quantized(x), (0.5, 3)),
        through_a_pool=(lambda m, x: m.pool(m.quantized(x)), (0.5, 3)),
        quantize=(lambda m, x: torch.quantize_per_tensor(x, m.scale, m.zero_point, torch.quint8), (0.25, 7)),
        add=(lambda m, x: quantized.add(x, x, m.scale, m.zero_point), (0.25, 7)),
        mul_relu=(lambda m, x: quantized.mul_relu(x, x, m.scale, m.zero_point), (0.25, 7)),
        unknown_module=(lambda m, x: m.unknown(m.quantized(x)), None),
        unknown_function=(lambda m, x: torch.erf(m.quantized(x)), None),
        constant=(lambda m, x: 2, None),
    )
    def test_input_qparams(self, function, grid):
        parts = {"quantized": nnq.Hardswish(0.5, 3), "pool": nn.MaxPool1d(1), "unknown": nn.GLU()}
        parts |= {"scale": torch.tensor(0.25), "zero_point": torch.tensor(7.0)}
        model = traced(lambda m, x: operator.sub(function(m, x), x), **parts)
        assert (
            utils.get_node_input_qparams(last_call(model), model, mappings.get_node_type_to_io_type_map())
            == grid
        )

    def test_only_statically_quantized_operators_take_integers(self):
        types = mappings.get_node_type_to_io_type_map()
        for name, ops in types.items():
            for op in ops:
                is_static = (
                    re.search(r"quantized(\.modules|$)", getattr(op, "__module__", None) or "") is not None
                )
                assert is_static == name.endswith("type_int8"), op

    @cases(
        "function, kinds",
        float_function=(lambda m, x: F.elu(x), "FP32 FP32"),
        quantized_function=(lambda m, x: quantized.elu(x, 1.0, 0), "INT8 INT8"),
        half_function=(lambda m, x: torch.erfc(x), "FP16 FP16"),
        either_after_quantized=(lambda m, x: F.relu(m.observer(m.relu(m.quantized(x)))).relu(), "INT8 INT8"),
        either_after_float=(lambda m, x: F.relu(m.elu(x)), "FP32 FP32"),
        either_after_dequantize=(lambda m, x: m.relu(m.quantized(x).dequantize()), "FP32 FP32"),
        dequantize=(lambda m, x: m.quantized(x).dequantize(), "INT8 FP32"),
        to_half=(lambda m, x: m.elu(x).to(torch.half), "FP32 FP16"),
        unknown_function=(lambda m, x: torch.erf(m.elu(x)), "UNKNOWN UNKNOWN"),
        unknown_module=(lambda m, x: m.unknown(m.elu(x)), "UNKNOWN UNKNOWN"),
        unknown_method=(lambda m, x: m.elu(x).erf(), "UNKNOWN UNKNOWN"),
    )
    def test_input_and_output_types(self, function, kinds):
        layers = {"elu": nn.ELU(), "relu": nn.ReLU(), "unknown": nn.GLU()}
        layers |= {"observer": tq.MinMaxObserver(), "quantized": nnq.Linear(1, 1)}
        model, types = traced(function, **layers), mappings.get_node_type_to_io_type_map()
        types["funs_io_type_fp16"].add(torch.erfc)
        found = utils.get_node_first_input_and_output_type(last_call(model), model, ns.OutputLogger, types)
        assert found == tuple(Kind[name] for name in kinds.split())

    @cases(
        "function, index, expected",
        typed_function=(lambda m, x: F.elu(x, inplace=True), 1, 1.0),
        overloaded_function=(lambda m, x: torch.add(x, 3), 1, 3),
        method=(lambda m, x: x.to(torch.half), 1, torch.half),
        keywords_only=(lambda m, x: torch.add(input=x, other=3), 1, 3),
        mixed=(lambda m, x: x.to(dtype=torch.half), 1, torch.half),
    )
    def test_nth_input(self, function, index, expected):
        model = traced(function)
        node = last_call(model)
        beyond = 3 if node.target is F.elu else 2
        with pytest.raises(AssertionError, match=f"Index {beyond} out of range"):
            utils.get_normalized_nth_input(node, model, beyond)
        with known(numeric_suite_keyword_input, when="dtype" in node.kwargs):
            assert utils.get_normalized_nth_input(node, model, index) == expected

    def test_observers_are_looked_through_two_deep(self):
        observers = {"first": tq.MinMaxObserver(), "second": tq.FakeQuantize(), "relu": nn.ReLU()}
        for function in (
            lambda m, x: m.relu(x),
            lambda m, x: m.first(m.relu(x)),
            lambda m, x: m.second(m.first(m.relu(x))),
        ):
            model = traced(function, **observers)
            assert utils.return_first_non_observer_node(last_call(model), model).name == "relu"

    def test_weights_of_modules(self):
        for extract, kind, fused, lowered in [
            (weight_utils.get_conv_mod_weight, nn.Conv1d, intrinsic.ConvReLU1d, nnq.Conv1d),
            (weight_utils.get_linear_mod_weight, nn.Linear, intrinsic.LinearReLU, nnq.Linear),
        ]:
            layer, packed = kind(2, 3, 1), lowered(2, 3, 1)
            assert torch.equal(extract(layer), layer.weight) and torch.equal(
                extract(fused(layer, nn.ReLU())), layer.weight
            )
            assert extract(packed).is_quantized and extract(packed).shape == layer.weight.shape
        with pytest.raises(AssertionError, match=r"GRU'> not handled yet"):
            weight_utils.get_lstm_mod_weights(nn.GRU(1, 1))

    @cases(
        "extract",
        conv=weight_utils.get_conv_fun_weight,
        quantized_conv=weight_utils.get_qconv_fun_weight,
        linear=weight_utils.get_linear_fun_weight,
        quantized_linear=weight_utils.get_qlinear_fun_weight,
    )
    def test_weights_must_be_attributes(self, extract):
        for weight, message in [
            (lambda x: 3, "Expected Node, got <class 'int'>"),
            (torch.erf, "Expected get_attr, got call_f"),
        ]:
            model = traced(lambda m, x, weight=weight: operator.matmul(x, weight(x)))
            with pytest.raises(AssertionError, match=message):
                extract(last_call(model), model)

    @cases("first, second", tuples=((1,), [1]), lists=([1], (1,)), tensor=(torch.ones(1), (1,)))
    def test_metrics_refuse_different_containers(self, first, second):
        with pytest.raises(AttributeError, match=r"'(tuple|list)' object has no attribute 'dtype'"):
            utils.compute_sqnr(first, second)

    @cases("function", add=torch.add, mul=torch.mul, plus=operator.add, times=operator.mul)
    def test_binary_function_cannot_be_inside_a_shadowed_chain(self, function):
        model = traced(lambda m, x: function(x.tanh(), 2))
        with pytest.raises(AssertionError, match="Unexpected binary function target"):
            n_shadows_utils.create_submodule_from_subgraph(model, last_call(model).args[0], last_call(model))
