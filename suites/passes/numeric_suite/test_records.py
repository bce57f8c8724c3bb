"""The fields of the numeric suite's records, and which shadows it can make. Only float models run here."""

import operator

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao import quantization as tq
from torch.ao.nn.quantized import FloatFunctional
from torch.ao.ns import _numeric_suite as eager
from torch.ao.ns import _numeric_suite_fx as ns
from torch.ao.ns.fx import graph_passes, mappings, n_shadows_utils
from torch.ao.ns.fx.ns_types import NSSubgraph
from torch.ao.ns.fx.qconfig_multi_mapping import QConfigMultiMapping
from torch.ao.quantization.backend_config import BackendConfig
from torch.ao.quantization.quantize_fx import prepare_fx

from qtest import instantiate_parametrized_tests
from qtest.graph.cases import Net
from qtest.graph.fx import native_backend
from qtest.suites.passes.cases import cases
from qtest.suites.passes.numeric_suite.chains import assert_same, last_call, traced

pytestmark = pytest.mark.flow("numeric_suite", "fx")

FIRST_INPUT = {"index_of_arg": 0, "index_within_arg": 0}
NOTHING = tq.QConfigMapping()


def nested_linear():
    return nn.Sequential(nn.Sequential(nn.Linear(2, 2)))


def weights(first, second, _):
    return ns.extract_weights("a", first, "b", second)


def activations(first, second, x):
    models = ns.add_loggers("a", first, "b", second, ns.OutputLogger, should_log_inputs=True)
    for model in models:
        model(x)
    return ns.extract_logger_info(*models, ns.OutputLogger, "b")


def shadows(first, second, x):
    both = ns.add_shadow_loggers("a", first, "b", second, ns.OutputLogger, should_log_inputs=True)
    both(x)
    return ns.extract_shadow_logger_info(both, ns.OutputLogger, "b")


def records(results):
    return [
        record
        for layer in results.values()
        for kind in layer.values()
        for model in kind.values()
        for record in model
    ]


@instantiate_parametrized_tests
class TestFXNumericSuiteCoreAPIs:
    @cases("collect, count", weights=(weights, 2), activations=(activations, 4), shadows=(shadows, 4))
    def test_second_model_alone_may_know_the_names(self, collect, count):
        prepared = prepare_fx(nested_linear(), NOTHING, (), backend_config=BackendConfig())
        found = records(collect(nested_linear(), prepared, torch.ones(2)))
        expected = FIRST_INPUT | {"fqn": "0.0"}
        if collect is not weights:
            expected |= {"comparisons": [], "comparison_fn_name": "", "qconfig_str": ""}
        assert [{key: record[key] for key in expected} for record in found] == [expected] * count
        assert all(record["ref_node_name"] for record in found)

    @cases(
        "shadow, shadowed, cast",
        float_after_half=("fp32", "fp16", torch.dequantize),
        float_after_integers=("fp32", "int8", torch.dequantize),
        half_after_float=("fp16", "fp32", "to"),
        half_after_half=("fp16", "fp16", "cast_0"),
        float_after_float=("fp32", "fp32", "cast_0"),
        half_after_integers=("fp16", "int8", None),
        integers_after_half=("int8", "fp16", None),
    )
    def test_input_of_a_shadow_is_cast_to_its_type(self, shadow, shadowed, cast):
        types = mappings.get_node_type_to_io_type_map()
        types[f"funs_io_type_{shadow}"].add(torch.erf)
        types[f"funs_io_type_{shadowed}"].add(torch.erfc)
        first, second = traced(lambda m, x: torch.erf(x)), traced(lambda m, x: torch.erfc(x))
        nodes = last_call(first), last_call(second), last_call(second).args[0]

        def insert():
            return graph_passes._insert_dtype_cast_after_node(
                *nodes, first, second, second.graph, "cast_", ns.OutputLogger, types
            )

        if cast:
            assert insert().target == cast
        else:
            with pytest.raises(AssertionError, match="needs to be implemented"):
                insert()

    @cases(
        "function, inputs, can",
        constants=(lambda m, x: F.linear(x, m.w, m.w).clamp(0, 1), 1, True),
        computed_first=(lambda m, x: F.linear(x, torch.sin(m.w)).relu(), 1, False),
        computed_last=(lambda m, x: x.relu().add(torch.sin(m.w)), 2, False),
        computed_third=(lambda m, x: F.linear(x, m.w, x.sin()).relu(), 2, False),
        second_input=(lambda m, x: F.linear(x, x.sin()).relu(), 2, True),
        second_input_of_a_method=(lambda m, x: x.lerp(x.sin(), m.w).relu(), 2, True),
        computed_in_a_method=(lambda m, x: x.lerp(m.w, x.sin()).relu(), 2, False),
        list_of_numbers=(lambda m, x: x.view([1, 2]).relu(), 1, False),
        list_of_tensors=(lambda m, x: x.view([m.w, m.w]).relu(), 1, True),
    )
    def test_shadow_needs_arguments_that_can_be_copied(self, function, inputs, can):
        model = traced(function, w=torch.ones(2))
        last = last_call(model)
        subgraph = NSSubgraph(last.args[0], last, last.args[0])
        assert graph_passes._can_insert_copy_of_subgraph_a(subgraph, model, inputs) is can

    def test_shadow_of_a_method_takes_both_inputs_and_copies_the_rest(self):
        source, target = (
            traced(lambda m, x: x.lerp(x.sin(), m.w), w=torch.ones(2)),
            traced(lambda m, x: x.cos()),
        )
        first, second = last_call(target), last_call(target).args[0]
        node = graph_passes._insert_copy_of_node_a_after_input_node_c(
            first, second, last_call(source), source, target, "copy_"
        )
        assert node.args[:2] == (first, second) and torch.equal(
            getattr(target, node.args[2].target), source.w
        )

    def test_shadow_of_an_unknown_type_is_left_out(self, capsys):
        related = {"0": {F.elu, torch.erf}}
        for functions in ((F.elu, torch.erf), (torch.erf, F.elu)):
            first, second = (Net(lambda m, x, call=call: call(x)) for call in functions)
            both = ns.add_shadow_loggers("a", first, "b", second, ns.OutputLogger, False, related)
            assert not list(both.children()) and capsys.readouterr().out.endswith("unknown dtype cast\n")


@instantiate_parametrized_tests
class TestFXNumericSuiteNShadowsParts:
    def test_n_shadows_carry_the_error_through_keywords_and_name_their_modules(self):
        model = nn.Sequential(Net(lambda m, x: torch.sin(input=x.cos())))
        logged = ns._prepare_n_shadows_add_loggers_model(model, (torch.ones(2),), NOTHING, BackendConfig())
        original, copied = logged.graph.find_nodes(op="call_function", target=torch.sin)
        assert copied.kwargs["input"].target == "cos" and copied.kwargs != original.kwargs
        for record in records(ns.extract_results_n_shadows_model(logged)):
            assert record.items() >= (FIRST_INPUT | {"fqn": "0"}).items()

    def test_n_shadows_skip_an_operator_whose_input_is_no_tensor(self, capsys):
        model, candidates = (
            Net(lambda m, x: x.size(0) * 2),
            QConfigMultiMapping().set_global([tq.default_qconfig]),
        )
        ns.prepare_n_shadows_model(
            model,
            (torch.ones(2),),
            candidates,
            BackendConfig().set_backend_pattern_configs(
                config for config in native_backend().configs if config.pattern is operator.mul
            ),
        )
        assert capsys.readouterr().out.startswith("unable to get example input for node %mul")

    def test_n_shadows_look_past_a_candidate_without_a_qconfig(self):
        candidates = QConfigMultiMapping()
        candidates.qconfig_mappings_list = [
            NOTHING,
            tq.QConfigMapping().set_global(tq.default_qconfig),
            NOTHING,
        ]
        model = Net(lambda m, x: torch.stack([x, x]))
        prepared = ns.prepare_n_shadows_model(
            model, (torch.ones(2),), candidates, native_backend(), lambda module, **_: module
        )
        assert [name for name, _ in prepared.named_children()] == [
            "shadow_0_0",
            "shadow_wrapper_0_2",
            "shadow_0_2",
        ]
        assert [node.target for node in prepared.shadow_wrapper_0_2.graph.find_nodes(op="placeholder")] == [
            "x_0",
            "x_1",
        ]

    @cases("nesting", inner_first=lambda a, b, c: [(c, b), a], inner_last=lambda a, b, c: [c, (b, a)])
    def test_n_shadows_order_the_nodes_of_a_match(self, nesting):
        _, *nodes, _ = traced(lambda m, x: x.sin().cos().tan()).graph.nodes
        matches = {node.name: (None, nesting(*nodes)) for node in reversed(nodes)}
        assert n_shadows_utils._get_dedup_subgraphs(matches) == {"sin": nodes}

    def test_n_shadows_refuse_an_endless_chain(self):
        graph = torch.fx.Graph()
        nodes = [graph.placeholder("x")]
        for _ in range(102):
            nodes.append(graph.call_method("sin", (nodes[-1],)))
        assert (
            len(n_shadows_utils.create_submodule_from_subgraph(None, nodes[1], nodes[101]).graph.nodes) == 103
        )
        with pytest.raises(AssertionError, match="iteration limit exceeded"):
            n_shadows_utils.create_submodule_from_subgraph(None, nodes[1], nodes[102])

    def test_n_shadows_candidates_drop_none_and_join_ordered_entries(self):
        assert len(QConfigMultiMapping().set_global([tq.default_qconfig, None]).qconfig_mappings_list) == 1
        ordered = tq.QConfigMapping().set_module_name_object_type_order("a", F.elu, 1, tq.default_qconfig)
        _, second = QConfigMultiMapping.from_list_qconfig_mapping([ordered, NOTHING]).qconfig_mappings_list
        assert second.module_name_object_type_order_qconfigs == {("a", F.elu, 1): None}


@instantiate_parametrized_tests
class TestNumericSuiteEagerParts:
    def test_weights_of_a_shallow_or_deep_lstm_are_found_by_its_name(self):
        """Only the name matters here, so the packed weights are stood in for by what unpacks like them."""

        class Packed:
            def __init__(self, state):
                self.state = state

            def __getstate__(self):
                return [self.state]

        packed = Packed({4: [Packed(["input"]), Packed(["hidden"])]})
        for name in ("lstm", "a.b.c.lstm"):
            floats = {f"{name}.weight_ih_l0": 1, f"{name}.weight_hh_l0": 2}
            (pair,) = eager.compare_weights(floats, {f"{name}._all_weight_values.0.param": packed}).values()
            assert pair == {"float": 2, "quantized": "hidden"}

    def test_fused_module_is_matched_with_its_last_part(self):
        def logging(value):
            module = nn.ModuleDict({"logger": eager.OutputLogger()})
            module.logger(value)
            return module

        floats = nn.ModuleDict({"block": nn.Sequential(logging("conv"), logging("relu"))})
        found = eager.get_matching_activations(floats, nn.ModuleDict({"block": logging("fused")}))
        assert found == {"block.stats": {"float": ["relu"], "quantized": ["fused"]}}

    def test_shadow_joins_along_the_first_dimension_by_default(self):
        shadow = eager.Shadow(FloatFunctional(), FloatFunctional(), eager.ShadowLogger)
        assert_same(shadow.cat([torch.ones(1, 2)] * 2), torch.ones(2, 2))
        assert shadow.logger.dtype == torch.quint8
