"""How the numeric suite pairs the nodes of two graphs, and what it knows about each operator."""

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
from torch.ao.ns.fx import graph_matcher, mappings, pattern_utils, utils, weight_utils

from parametrize import instantiate_parametrized_tests
from qtest.defects import known
from qtest.defects.passes.numeric_suite import numeric_suite_keyword_input
from qtest.graph.cases import Net
from suites.passes.cases import cases

pytestmark = pytest.mark.flow("numeric_suite", "fx")

Kind, Relation = utils.NodeInputOrOutputType, graph_matcher.SubgraphTypeRelationship
quantized = torch.ops.quantized


def traced(function, **layers):
    model = Net(function, **layers)
    return torch.fx.GraphModule(model, ns.NSTracer([], []).trace(model))


def last_call(model):
    return model.graph.output_node().args[0]


def spans(first, second, **options):
    """For each matched pair, the names of the first, main and last node of the first model's subgraph."""
    pairs = graph_matcher.get_matching_subgraph_pairs(first, second, **options)
    return [(one.start_node.name, one.base_op_node.name, one.end_node.name) for one, _ in pairs.values()]


def root_name(op):
    """``conv2d`` for every spelling of a 2-d convolution, fused or not."""
    name = getattr(op, "__name__", op).replace("_", "").lower().replace("nondynamicallyquantizable", "")
    name = re.sub(r"^bnrelu", "batchnorm", name)
    name = re.sub(r"(?<=^linear).*", "", name)
    return re.sub(r"(?<=^conv)(bn|add)?(relu)?|(?<=^conv\dd)relu|(?<=^add|^mul)relu", "", name)


@instantiate_parametrized_tests
class TestFXGraphMatcher:
    @cases(
        "function, expected",
        function_fusion=(lambda m, x: F.relu(F.linear(x, m.w)), ["linear linear relu"]),
        mixed_fusion=(lambda m, x: m.relu(x + x), ["add add relu"]),
        module_fusion=(lambda m, x: m.relu(m.bn(m.conv(x))), ["conv conv relu"]),
        observed=(lambda m, x: m.observer(m.relu(m.conv(m.fake(x)))), ["conv conv observer"]),
        not_a_fusion=(lambda m, x: m.conv(m.relu(x)).sigmoid(), ["relu " * 3, "conv " * 3, "sigmoid " * 3]),
        half=(lambda m, x: F.relu(F.linear(x.dequantize(), m.w)).to(torch.half), ["dequantize linear to"]),
        not_half=(lambda m, x: F.relu(F.linear(x.dequantize(), m.w)).to(torch.int), ["linear linear relu"]),
        shared_input=(
            lambda m, x: (lambda y: y * y.tanh())(m.conv(x)),
            ["conv " * 3, "tanh " * 3, "mul " * 3],
        ),
        unmatchable=(lambda m, x: m.same(m.conv(x[0]).view(-1)), ["conv " * 3]),
        unknown=(lambda m, x: m.unknown(torch.erf(m.conv(x))).sin(), ["conv " * 3]),
        containers=(lambda m, x: {"a": [m.conv(x)], "b": (x.tanh(), 1)}, ["conv " * 3, "tanh " * 3]),
    )
    def test_subgraphs(self, function, expected):
        layers = {"conv": nn.Conv2d(1, 1, 1), "bn": nn.BatchNorm2d(1), "relu": nn.ReLU(), "w": torch.ones(1)}
        layers |= {
            "observer": tq.MinMaxObserver(),
            "fake": tq.FakeQuantize(),
            "same": nn.Identity(),
            "unknown": nn.GLU(),
        }
        model = traced(function, **layers)
        assert spans(model, model) == [tuple(names.split()) for names in expected]

    def test_pairs_are_named_by_kind_and_numbered_from_the_output(self):
        model = traced(lambda m, x: x.tanh().sigmoid().tanh().tanh())
        related = {"t": {"tanh"}, "s": {"sigmoid"}}
        pairs = graph_matcher.get_matching_subgraph_pairs(model, model, related)
        assert list(pairs) == ["base_op_t_2", "base_op_s_0", "base_op_t_1", "base_op_t_0"]

    def test_users_can_exclude_operators(self):
        unmatchable = mappings.get_unmatchable_types_map()
        unmatchable["meths_unmatchable"].add("tanh")
        first, second = traced(lambda m, x: x.tanh().sigmoid()), traced(lambda m, x: torch.sigmoid(x))
        assert spans(first, second, unmatchable_types_map=unmatchable) == [("sigmoid",) * 3]

    @cases(
        "first, second, message",
        functions=(lambda m, x: torch.tanh(x), lambda m, x: torch.sigmoid(x), "are not related"),
        modules=(lambda m, x: m.tanh(x), lambda m, x: m.elu(x), "are not related"),
        module_and_function=(lambda m, x: m.tanh(x), lambda m, x: torch.tanh(x), "are not related"),
        first_longer=(
            lambda m, x: m.tanh(m.elu(x)),
            lambda m, x: m.tanh(x),
            r"(?s)ELU.*None.*one of which is empty",
        ),
        second_longer=(
            lambda m, x: m.tanh(x),
            lambda m, x: m.tanh(m.elu(x)),
            r"(?s)None.*ELU.*one of which is empty",
        ),
    )
    def test_refuses_different_models(self, first, second, message):
        with pytest.raises(graph_matcher.GraphMatchingException, match=message):
            spans(*(traced(function, tanh=nn.Tanh(), elu=nn.ELU()) for function in (first, second)))

    def test_relationships(self):
        def subgraph(function, start_earlier=False, **layers):
            model = traced(function, **layers)
            node = last_call(model)
            return graph_matcher.NSSubgraph(node.args[0] if start_earlier else node, node, node), model

        def relation(first, second):
            related = pattern_utils.get_type_a_related_to_b(
                {"0": {torch.tanh, "tanh"}, "1": {nn.ELU, nnq.ELU}}
            )
            return graph_matcher._get_subgraph_relationship_type(
                first[0], second[0], first[1], second[1], related
            )

        plain, wider = (subgraph(lambda m, x: torch.tanh(x), earlier) for earlier in (False, True))
        elu, quantized_elu = (subgraph(lambda m, x: m.f(x), f=layer) for layer in (nn.ELU(), nnq.ELU(1.0, 0)))
        for pair in [(plain, plain), (wider, wider), (elu, elu)]:
            assert relation(*pair) == Relation.EQUAL
        for pair in [
            (plain, wider),
            (wider, plain),
            (plain, subgraph(lambda m, x: x.tanh())),
            (elu, quantized_elu),
        ]:
            assert relation(*pair) == Relation.RELATED_BUT_NOT_EQUAL
        with pytest.raises(AssertionError, match="base_op_node != start_node is not supported"):
            relation(elu, subgraph(lambda m, x: m.f(x), True, f=nn.ELU()))

    @cases(
        "function, pattern, matches",
        method=(lambda m, x: x.tanh().to(torch.half), (("to", torch.half), "tanh"), True),
        other_method=(lambda m, x: x.sin().to(torch.half), (("to", torch.half), "tanh"), False),
        other_method_with_argument=(lambda m, x: x.type(torch.half), (("to", torch.half),), False),
        no_argument=(lambda m, x: x.to(), (("to", torch.half),), False),
        method_for_function=(lambda m, x: x.tanh(), (torch.tanh,), False),
        function_by_keyword=(lambda m, x: torch.tanh(input=x), (torch.tanh,), False),
        module_by_keyword=(lambda m, x: m.relu(input=x), (nn.ReLU,), False),
        past_the_input=(lambda m, x: x.tanh(), ("tanh", "tanh"), False),
    )
    def test_fusion_patterns(self, function, pattern, matches):
        model = traced(function, relu=nn.ReLU())
        assert (
            pattern_utils.end_node_matches_reversed_fusion(last_call(model), pattern, model, set()) == matches
        )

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
            (nn.GRU, torch.ao.nn.quantized.reference.GRU, nnq.dynamic.GRU),
            (nn.Embedding, nnq.Embedding),
            (operator.add, torch.add, quantized.add, quantized.add_relu),
            (F.layer_norm, quantized.layer_norm),
        ]:
            (name,) = {mappings.get_base_name_for_op(related, op) for op in group}
            assert name is not None
        assert mappings.get_base_name_for_op(related, torch.erf) is None

    def test_adding_operators(self):
        related = {"0": {"a"}, "1": {"b"}, "3": {"c"}}
        mappings.add_op_to_sets_of_related_ops(related, "d", "b")
        mappings.add_op_to_sets_of_related_ops(related, "e", None)
        assert related == {"0": {"a"}, "1": {"b", "d"}, "2": {"e"}, "3": {"c"}}
        with pytest.raises(AssertionError, match="g was not found"):
            mappings.add_op_to_sets_of_related_ops(related, "f", "g")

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
        with pytest.raises(AssertionError, match="Index 3 out of range"):
            utils.get_normalized_nth_input(node, model, 3)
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
