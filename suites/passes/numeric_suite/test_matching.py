"""How the numeric suite pairs the nodes of two graphs."""

import pytest
import torch
import torch.ao.nn.quantized as nnq
import torch.ao.quantization as tq
import torch.nn.functional as F
from torch import nn
from torch.ao.ns.fx import graph_matcher, mappings, pattern_utils

from qtest import instantiate_parametrized_tests
from qtest.suites.passes.cases import cases
from qtest.suites.passes.numeric_suite.chains import last_call, traced

pytestmark = pytest.mark.flow("numeric_suite", "fx")

Relation = graph_matcher.SubgraphTypeRelationship


def spans(first, second, **options):
    """For each matched pair, the names of the first, main and last node of the first model's subgraph."""
    pairs = graph_matcher.get_matching_subgraph_pairs(first, second, **options)
    return [(one.start_node.name, one.base_op_node.name, one.end_node.name) for one, _ in pairs.values()]


@instantiate_parametrized_tests
class TestFXGraphMatcher:
    @cases(
        "function, expected",
        function_fusion=(lambda m, x: F.relu(F.linear(x, m.w)), ["linear linear relu"]),
        mixed_fusion=(lambda m, x: m.relu(x + x), ["add add relu"]),
        module_fusion=(lambda m, x: m.relu(m.bn(m.conv(x))), ["conv conv relu"]),
        observed=(lambda m, x: m.observer(m.relu(m.conv(m.fake(x)))), ["conv conv observer"]),
        linear_and_norm=(lambda m, x: m.fake(m.bn1d(m.linear(x))), ["linear linear fake"]),
        norm_and_function=(lambda m, x: F.relu(m.bn(m.conv(x))), ["conv conv relu"]),
        observed_function=(lambda m, x: m.observer(F.relu(F.linear(x, m.w))), ["linear linear observer"]),
        observed_alone=(lambda m, x: m.fake(m.conv(x)), ["conv conv fake"]),
        **{
            f"half_then_{name}": (
                lambda m, x, name=name: getattr(m, name)(
                    F.relu(F.linear(x.dequantize(), m.w)).to(torch.half)
                ),
                [f"dequantize linear {name}"],
            )
            for name in ("observer", "fake")
        },
        inside_a_fusion=(lambda m, x: ((y := m.conv(x)).tanh(), m.relu(y)), ["tanh " * 3, "conv conv relu"]),
        end_inside_a_fusion=(
            lambda m, x: ((y := m.bn(m.conv(x))).tanh(), m.relu(y)),
            ["tanh " * 3, "conv conv relu"],
        ),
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
            "linear": nn.Linear(1, 1),
            "bn1d": nn.BatchNorm1d(1),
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
        unmatchable["mods_unmatchable"].add(nn.ELU)
        first, second = (
            traced(lambda m, x: x.tanh().sigmoid()),
            traced(lambda m, x: torch.sigmoid(m.elu(x)), elu=nn.ELU()),
        )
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

    def test_arguments_in_containers_are_followed(self):
        model = traced(lambda m, x: x.tanh().sigmoid())
        x, tanh, sigmoid, _ = model.graph.nodes
        walk = graph_matcher._NSGraphMatchableSubgraphsIterator(model, set(), set(), set())
        walk._recursively_add_node_arg_to_stack(
            torch.fx.node.map_arg(([x, 1], {"key": (tanh, sigmoid)}), lambda n: n)
        )
        assert walk.stack[1:] == [x, tanh, sigmoid]

    def test_fusion_stops_at_what_was_seen_or_is_no_node(self):
        model = traced(lambda m, x: x.tanh())
        node = last_call(model)
        assert not pattern_utils.end_node_matches_reversed_fusion(node, ("tanh",), model, {node})
        for arguments in ((2,), ()):
            node.args = arguments
            assert not pattern_utils.end_node_matches_reversed_fusion(node, ("tanh",), model, set())
