"""The questions that the FX passes ask about a graph, each put to a few nodes."""

import operator
from collections import OrderedDict

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao import quantization as tq
from torch.ao.nn import quantizable
from torch.ao.quantization.backend_config import DTypeConfig, DTypeWithConstraints
from torch.ao.quantization.fx import match_utils, pattern_utils, qconfig_mapping_utils, tracer, utils
from torch.ao.quantization.fx.prepare import _is_input_arg_dtype_supported_by_backend
from torch.ao.quantization.fx.quantize_handler import QuantizeHandler
from torch.ao.quantization.utils import MatchAllNode

from qtest import instantiate_parametrized_tests
from qtest.suites.passes.cases import cases
from qtest.suites.passes.fx.parts import PLAIN, last_call, traced

pytestmark = pytest.mark.flow("fx")

STATIC = DTypeConfig(torch.quint8, torch.quint8, torch.qint8, torch.float)
DYNAMIC = DTypeConfig(torch.quint8, torch.float, torch.qint8, torch.float, is_dynamic=True)
HALF = DTypeConfig(torch.half, torch.half, torch.half, torch.half)
DYNAMIC_HALF = DTypeConfig(torch.half, torch.float, torch.half, torch.float, is_dynamic=True)


def with_modules(function, **parts):
    """The last call of the traced function, and the modules by name."""
    model = traced(function, **parts)
    return last_call(model), dict(model.named_modules())


def names(nodes):
    return torch.fx.node.map_arg(nodes, lambda node: node.name)


@instantiate_parametrized_tests
class TestQuantizeFx:
    @cases(
        "function, is_number",
        input=(lambda m, x: x, False),
        attribute=(lambda m, x: m.w, False),
        module=(lambda m, x: m.relu(x.size(0)), False),
        size=(lambda m, x: x.size(0), True),
        rank=(lambda m, x: x.ndim, True),
        other_attribute=(lambda m, x: x.T, False),
        part_of_a_shape=(lambda m, x: x.shape[x.argmax()], True),
        part_of_a_tensor=(lambda m, x: x[x.size(0)], False),
        observed_size=(lambda m, x: m.observer(x.size(0)), True),
        observed_tensor=(lambda m, x: m.observer(x), False),
        sizes=(lambda m, x: x.size(0) * x.size(1) + 1, True),
        size_then_tensor=(lambda m, x: x.size(0) * x, False),
        tensor_then_size=(lambda m, x: x * x.size(0), False),
        size_and_fraction=(lambda m, x: x.size(0) * 0.5, False),
        list_of_sizes=(lambda m, x: torch.stack([x.size(0), x.ndim]), True),
        list_with_a_tensor=(lambda m, x: torch.stack([x.size(0), x]), False),
    )
    def test_numbers_are_told_from_tensors(self, function, is_number):
        node, modules = with_modules(function, w=torch.ones(1), relu=nn.ReLU(), observer=tq.MinMaxObserver())
        answers = {"an earlier node": True}
        for cache in ({}, answers, answers):
            assert utils.all_node_args_have_no_tensors(node, modules, cache) is is_number
        assert answers[node] is is_number and utils.all_node_args_have_no_tensors(3, modules, {})

    @cases(
        "methods, arguments, expected",
        any_number_of_sizes=("permute repeat reshape view transpose", 3, {int: [1, 2, 3]}),
        one_dimension=("size unsqueeze unsqueeze_", 2, {int: [1]}),
        no_dimension=("size", 0, {int: []}),
        mask_and_value=("masked_fill", 2, {torch.bool: [1], float: [2]}),
        tensors=("add", 1, {}),
    )
    def test_arguments_that_are_not_observed(self, methods, arguments, expected):
        graph = torch.fx.Graph()
        for method in methods.split():
            node = graph.call_method(method, (graph.placeholder("x"), *[0] * arguments))
            finders = utils.get_non_observable_arg_indexes_and_types(node)
            assert {kind: find(node) for kind, find in finders.items()} == expected, method

    def test_pattern_needs_support_for_every_tensor_of_a_list(self):
        graph = torch.fx.Graph()
        x = graph.placeholder("x")
        node = graph.call_function(torch.cat, ([x, 3],))
        node.meta["target_dtype_info"] = {"input_act_obs_or_fq_ctr": tq.MinMaxObserver}
        for dtype in (torch.quint8, torch.qint8):
            found = _is_input_arg_dtype_supported_by_backend(
                [x, 3], node, tq.default_qconfig, DTypeConfig(input_dtype=dtype), None
            )
            assert found is (dtype is torch.quint8)

    def test_longer_patterns_are_tried_first(self):
        patterns = ["a", ("a", "b"), ("a", "b", "c", "d"), ("a",), ("a", ("b", "c")), "b"]
        ordered = pattern_utils._sorted_patterns_dict(OrderedDict.fromkeys(patterns))
        assert list(ordered) == [patterns[place] for place in (2, 4, 1, 3, 0, 5)]

    @cases(
        "pattern, nodes",
        alone=(torch.add, ["add"]),
        chain=(("sin", (torch.add, ("cos", "tan"), "size")), ["sin", ("add", "cos", "tan", "size")]),
        two_arguments=((torch.add, "cos", "size"), ["add", "cos", "size"]),
    )
    def test_match_lists_its_nodes_from_the_end(self, pattern, nodes):
        model = traced(lambda m, x: torch.add(x.tan().cos(), x.size(0)).sin())
        matches = match_utils._find_matches(model.graph, {}, {pattern: QuantizeHandler}, {})
        last, matched, found, handler = matches["add"]
        assert (last.name, names(matched), found, handler.node_pattern) == (nodes[0], nodes, pattern, matched)
        assert handler.num_tensor_args == 1 and not handler.is_general_tensor_value_op()

    def test_pattern_may_hold_a_node_or_a_constant(self):
        node, modules = with_modules(lambda m, x: x.sin()[0])
        patterns = [
            (operator.getitem, argument, index)
            for argument in (node.args[0], MatchAllNode)
            for index in (0, 1)
        ]
        assert [match_utils._is_match(modules, node, each) for each in patterns] == [True, False] * 2
        assert not match_utils._is_match(modules, node, 0)

    @cases(
        "qconfig, fitting",
        static=(PLAIN, [STATIC]),
        dynamic=(tq.default_dynamic_qconfig, [STATIC, DYNAMIC]),
        half=(tq.float16_static_qconfig, [HALF]),
        dynamic_half=(tq.float16_dynamic_qconfig, [HALF, DYNAMIC_HALF]),
        other_weight=(tq.default_dynamic_qconfig._replace(weight=tq.MinMaxObserver), []),
        other_activation=(PLAIN._replace(activation=tq.default_weight_observer), []),
    )
    def test_dtypes_that_a_qconfig_fits(self, qconfig, fitting):
        """A static entry does not ask whether the qconfig is dynamic."""
        unfit = [
            DTypeConfig(torch.quint8, torch.qint8, torch.qint8, torch.float),
            DTypeConfig(torch.quint8, torch.quint8, torch.qint8, torch.half),
            DTypeConfig(torch.quint8, torch.quint8, torch.qint8, torch.float, is_dynamic=True),
        ]
        fits = qconfig_mapping_utils._is_qconfig_supported_by_dtype_configs
        assert [
            each for each in (STATIC, DYNAMIC, HALF, DYNAMIC_HALF, *unfit) if fits(qconfig, [each])
        ] == fitting

    @cases(
        "qconfig, limits, is_met",
        no_qconfig=(None, {"scale_min_lower_bound": 1}, True),
        other_dtype=(
            PLAIN._replace(activation=tq.default_weight_observer),
            {"scale_min_lower_bound": 1},
            True,
        ),
        no_observer=(PLAIN._replace(activation=None), {"scale_min_lower_bound": 1}, True),
        half_a_range=(PLAIN, {"quant_max_upper_bound": 9}, True),
        half_a_grid=(PLAIN, {"scale_exact_match": 0.5}, True),
        half_a_stated_range=(
            PLAIN._replace(activation=tq.PlaceholderObserver.with_args(dtype=torch.quint8, quant_min=0)),
            {"quant_min_lower_bound": 0, "quant_max_upper_bound": 255},
            False,
        ),
    )
    def test_limits_that_do_not_apply(self, qconfig, limits, is_met):
        constraints = DTypeWithConstraints(torch.quint8, **limits)
        assert utils._qconfig_satisfies_dtype_config_constraints(qconfig, constraints) is is_met

    def test_float16_needs_no_fixed_grid(self):
        constraints = DTypeWithConstraints(torch.half, scale_exact_match=0.5, zero_point_exact_match=0)
        for qconfig in (tq.float16_static_qconfig, tq.float16_dynamic_qconfig):
            assert utils._qconfig_satisfies_dtype_config_constraints(qconfig, constraints)

    @cases(
        "question, before, after",
        lstm=(utils._is_custom_module_lstm, nn.LSTM, quantizable.LSTM),
        attention=(utils._is_custom_module_mha, nn.MultiheadAttention, quantizable.MultiheadAttention),
    )
    def test_static_sequence_layers_are_recognised_before_and_after_their_swap(self, question, before, after):
        node, _ = with_modules(lambda m, x: m.layer(x), layer=nn.ReLU())
        custom, usual = (
            QuantizeHandler(node, {"layer": nn.ReLU()}, is_custom_module=each) for each in (True, False)
        )
        floating, swapped = {"layer": before(2, 2)}, {"layer": after(2, 2)}
        assert (
            question(node, floating, PLAIN, custom)
            and question(node, swapped)
            and question(node, swapped, PLAIN)
        )
        for arguments in [(), (PLAIN, usual), (tq.default_dynamic_qconfig, custom)]:
            assert not question(node, floating, *arguments)
        assert not question(node, {"layer": nn.ReLU()}, PLAIN, custom)

    def test_tuples_that_are_taken_apart_again_are_bypassed(self):
        graph = torch.fx.Graph()
        a, b, c = map(graph.placeholder, "abc")
        inner = graph.call_function(tuple, ([b, c],))
        outer = graph.call_function(tuple, ([a, inner],))
        first, rest = (graph.call_function(operator.getitem, (outer, place)) for place in (0, 1))
        last, other = (
            graph.call_function(operator.getitem, (rest, 1)),
            graph.call_function(operator.mul, (outer, 0)),
        )
        graph.output((first, last, other))
        utils._reroute_tuple_getitem_pattern(graph)
        assert graph.output_node().args[0] == (a, c, other)

    def test_new_attributes_are_numbered_from_zero(self):
        model = traced(lambda m, x: x)
        nodes = [
            utils.create_getattr_from_value(model, model.graph, "a.scale_", value) for value in (0.5, 2, 3)
        ]
        assert [node.target for node in nodes] == [f"a_scale_{number}" for number in range(3)]
        assert model.a_scale_0 == 0.5

    def test_constant_producers_end_at_an_attribute_of_a_tensor(self):
        node, _ = with_modules(lambda m, x: F.relu(m.w.sin().T).cos(), w=torch.ones(1))
        assert names(utils.collect_producer_nodes(node)) == ["cos", "relu", "getattr_1"]

    def test_unknown_key_of_a_dictionary_is_named(self):
        qconfig_mapping_utils._check_is_valid_config_dict({"a": 1}, {"a", "b"}, "settings")
        with pytest.raises(ValueError, match=r"Expected settings to have the following keys.*'c'"):
            qconfig_mapping_utils._check_is_valid_config_dict({"c": 1}, {"a", "b"}, "settings")

    def test_tracer_notes_the_module_of_each_node_and_its_stack(self):
        own = tracer.QuantizationTracer([], [])
        assert (own.scope.module_path, own.scope.module_type, own.record_stack_traces) == ("", None, True)
        with tracer.ScopeContextManager(own.scope, nn.ReLU(), "a.b"):
            assert (own.scope.module_path, own.scope.module_type) == ("a.b", nn.ReLU)
