"""The passes of ``convert_pt2e``, control flow, and the numeric debugger."""

import copy
import dataclasses

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from qtest import instantiate_parametrized_tests, parametrize
from qtest.graph import pt2e
from qtest.graph.assertions import assert_agree, assert_close_to_float, assert_preserves_float
from qtest.graph.cases import Net, narrowing_batches, randomize_norms
from qtest.graph.diagnosis import sqnr
from qtest.graph.stages import calibrate
from qtest.reference.integer_schemes import Affine
from qtest.suites.passes.cases import cases
from qtest.suites.passes.pt2e.estimates import assert_follows
from qtest.suites.passes.pt2e.graphs import annotating, grids, outline, quantizer_named

pytestmark = [pytest.mark.torchao, pytest.mark.flow("pt2e")]


def at_operators(*names, spec=None, output=False):
    """A quantizer for the tensor inputs of these operators, and for their outputs if asked."""

    def annotate(node, specs):
        chosen = spec or pt2e.config().input_activation
        if node.name.partition("_")[0] in names:
            return dict.fromkeys(node.all_input_nodes, chosen), chosen if output else None

    return annotating(annotate)


def static(wiring, quantizer, shape=(3, 4), **layers):
    return pt2e.static(Net(wiring, **layers).eval(), narrowing_batches(*shape), quantizer)


@instantiate_parametrized_tests
class TestPT2EPasses:
    def test_each_annotated_user_gets_its_own_dequantize(self):
        stages = static(
            lambda m, x: (y := x.exp()).sin() + y.cos() + y.tan() + y.neg(),
            at_operators("exp", "sin", "cos", output=True),
        )
        sources = {
            node.name: node.args[0] for node in pt2e.calls(stages.reference, "sin", "cos", "tan", "neg")
        }
        assert sources["tan"] is sources["neg"] and len(set(sources.values())) == 3
        assert len({node.args[0] for node in sources.values()}) == 1
        pt2e.assert_rounds_as_observed(stages)

    def test_each_user_of_a_weight_gets_its_own_dequantize(self):
        stages = static(
            lambda m, x: F.linear(F.linear(x, m.w), m.w), at_operators("linear"), w=torch.randn(4, 4)
        )
        first, second = (node.args[1] for node in pt2e.calls(stages.reference, "linear"))
        assert first is not second and first.args[0] is second.args[0]
        assert [each.dtype for each in stages.reference.buffers()] == [torch.uint8]

    def test_a_dynamic_dequantize_is_not_duplicated(self):
        stages = static(
            lambda m, x: x.sin() + x.cos(),
            at_operators("sin", "cos", spec=pt2e.config(dynamic=True).input_activation),
        )
        assert outline(stages.reference) == "choose_qparams getitem getitem Q D sin cos add"
        pt2e.assert_rounds_as_observed(stages)

    @cases("dynamic, tagged", static=(False, "D sin Q"), dynamic=(True, "choose_qparams Q D sin"))
    def test_a_tag_reaches_the_rounding_around_its_operator(self, dynamic, tagged):
        def annotate(node, specs):
            if node.name == "sin":
                node.meta["quantization_tag"] = "mine"
                spec = pt2e.config(dynamic=dynamic).input_activation
                return {node.args[0]: spec}, None if dynamic else spec

        model = static(lambda m, x: x.exp().sin().cos(), annotating(annotate)).reference
        nodes = [node for node in model.graph.nodes if node.op == "call_function"]
        words = zip(outline(model).split(), nodes, strict=True)
        assert " ".join(word for word, node in words if node.meta.get("quantization_tag") == "mine") == tagged

    def test_specs_that_differ_get_a_grid_each_unless_they_may_share(self):
        def annotate(node, specs):
            spec = pt2e.config().input_activation
            other = dataclasses.replace(spec, quant_max=15) if node.name == "cos" else spec
            return {node.args[0]: other}, spec, node.name != "tan"

        stages = static(lambda m, x: x.exp().sin().cos().tan(), annotating(annotate))
        assert outline(stages.reference) == "Q D exp Q D sin Q D Q D cos Q D Q D tan Q D"
        pt2e.assert_rounds_as_observed(stages)

    def test_sharing_is_transitive(self):
        def annotate(node, specs):
            if node.name.startswith("cat"):
                first, second = node.args[0]
                shared = specs.SharedQuantizationSpec((second, node))
                return {second: pt2e.config().input_activation, first: shared}, shared

        stages = static(lambda m, x: torch.cat([torch.cat([x, -3 * x]), x.exp()]), annotating(annotate))
        assert len(set(grids(stages.reference))) == 1
        assert_close_to_float(stages, 15)

    def test_float16_is_a_cast(self):
        from torchao.quantization.pt2e import PlaceholderObserver
        from torchao.quantization.pt2e.quantizer import QuantizationSpec

        stages = static(
            lambda m, x: x.sin(),
            at_operators("sin", spec=QuantizationSpec(torch.float16, PlaceholderObserver)),
        )
        assert torch.equal(stages.reference(*stages.inputs), stages.inputs[0].half().float().sin())

    def test_a_bfloat16_model_stays_bfloat16(self):
        model, x = nn.Sequential(nn.Linear(4, 4)).bfloat16(), torch.randn(8, 4).bfloat16()
        assert_close_to_float(pt2e.static(model, [(x,)]), 25)

    def test_folding_reaches_a_weight_behind_other_operators(self):
        stages = static(
            lambda m, x: F.linear(x, (2 * m.weight).t()), at_operators("linear"), weight=torch.randn(4, 5)
        )
        assert outline(stages.reference) == "Q D D linear"
        assert [each.dtype for each in stages.reference.buffers()] == [torch.uint8]
        pt2e.assert_rounds_as_observed(stages)

    def test_the_constant_part_of_a_graph(self):
        from torchao.quantization.pt2e.constant_fold import constant_fold, run_and_get_constant_graph

        model, x = (
            Net(lambda m, x: x * m.w.exp().neg() + torch.rand_like(m.w) * 0, w=torch.randn(4)),
            torch.randn(4),
        )
        graph = pt2e.export(model, (x,))
        constants = run_and_get_constant_graph(copy.deepcopy(graph))
        assert any(torch.equal(each, -model.w.exp()) for each in constants())
        constant_fold(graph)
        assert pt2e.operators(graph)[:2] == ["mul", "rand_like"] and torch.equal(graph(x), model(x))

    @cases(
        "layers, shape",
        conv1d=(lambda: [nn.Conv1d(4, 6, 2, bias=False), nn.BatchNorm1d(6, 0.3)], (3, 4, 5)),
        transposed=(lambda: [nn.ConvTranspose2d(4, 6, 2), nn.BatchNorm2d(6, 0.3)], (3, 4, 2, 2)),
        linear=(lambda: [nn.Linear(4, 6, bias=False), nn.BatchNorm1d(6, 0.3)], (3, 4)),
        without_affine=(lambda: [nn.Conv2d(4, 6, 1), nn.BatchNorm2d(6, affine=False)], (3, 4, 2, 2)),
    )
    def test_a_batch_norm_is_folded_and_removed(self, layers, shape):
        stages = pt2e.static(randomize_norms(nn.Sequential(*layers())).eval(), narrowing_batches(*shape))
        assert not pt2e.calls(stages.prepared, "batch_norm")
        assert_preserves_float(stages.original, stages.prepared, stages.inputs)

    def test_a_batch_of_any_size(self):
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

        model, x = (
            Net(lambda m, x: (y := m.a(x)).view(y.shape[0], -1), a=nn.Conv2d(2, 2, 1)).eval(),
            torch.randn(5, 2, 2, 2),
        )
        exported = torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim("batch")},)).module()
        prepared = prepare_pt2e(exported, quantizer_named("xnnpack"))
        calibrate(prepared, [(x,)])
        assert_agree(model, convert_pt2e(prepared), (x[:3],), 25)

    @parametrize("loop", ["scan", "while_loop"], name_fn=str)
    def test_the_body_of_a_loop_is_quantized(self, loop):
        from torch._higher_order_ops import scan, while_loop
        from torchao.quantization.pt2e.graph_utils import bfs_trace_with_node_process

        def wiring(m, x):
            if loop == "scan":
                return scan(lambda carry, row: (carry + row.sin(), carry.clone()), x[0].clone(), x)[0]
            return while_loop(
                lambda turn, y: turn < 2, lambda turn, y: (turn + 1, y + y.sin()), (torch.tensor(0), x)
            )[1]

        stages, names = static(wiring, at_operators("sin")), []
        bfs_trace_with_node_process(stages.reference, lambda node: names.append(node.name))
        assert any(name.startswith("dequantize") for name in names)
        assert 20 < sqnr(stages.original(*stages.inputs), stages.reference(*stages.inputs)) < 90

    def test_the_reference_representation_computes_in_integers(self):
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e

        def wiring(m, x):
            return m.f(F.max_pool2d(F.relu((y := m.a(x)) + y) + y, 2))

        stages = static(
            wiring, quantizer_named("xnnpack"), (2, 2, 4, 4), a=nn.Conv2d(2, 2, 1), f=nn.Linear(2, 3)
        )
        integers = convert_pt2e(stages.prepared, use_reference_representation=True)
        assert not pt2e.calls(integers, "quantize_per_tensor", "dequantize_per_tensor", "linear")
        assert pt2e.calls(integers, "out_dtype")
        assert_agree(stages.reference, integers, stages.inputs, 25)

    @parametrize("dynamic", [False, True])
    def test_an_affine_observer_converts_to_rounding_by_groups(self, dynamic):
        from torchao.quantization import MappingType, PerGroup
        from torchao.quantization.pt2e import _affine_quantization as affine
        from torchao.quantization.pt2e.quantizer import QuantizationSpec

        kind = affine.AffineQuantizedPlaceholderObserver if dynamic else affine.AffineQuantizedMinMaxObserver
        observer = kind.with_args(
            mapping_type=MappingType.ASYMMETRIC, target_dtype=torch.uint8, granularity=PerGroup(2)
        )
        spec = QuantizationSpec(torch.uint8, observer, 0, 15, is_dynamic=dynamic)
        x = torch.randn(3, 4)
        stages = pt2e.static(Net(lambda m, x: x.neg()), [(x,)], at_operators("neg", spec=spec))
        assert_follows(-stages.reference(x), Affine(0, 15, (2,), "ASYMMETRIC"), x)


@instantiate_parametrized_tests
class TestPT2ENumericDebugger:
    def test_each_operator_is_compared_with_its_float_self(self):
        from torchao.quantization import pt2e as tools
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

        model, x = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2)), torch.randn(8, 4)
        exported = pt2e.export(model, (x,))
        logged = [tools.prepare_for_propagation_comparison(exported)]
        prepared = prepare_pt2e(exported, pt2e.x86_quantizer())
        prepared(x)
        converted = convert_pt2e(prepared)
        logged.append(tools.prepare_for_propagation_comparison(converted))
        assert torch.equal(logged[0](x), model(x)) and torch.equal(logged[1](x), converted(x))
        found = tools.compare_results(*map(tools.extract_results_from_loggers, logged)).values()
        assert [(each.ref_module_stack, each.actual_module_stack) for each in found] == [
            (name, name) for name in "012"
        ]
        (last,) = list(found)[-1].results
        assert torch.equal(last.ref, model(x)) and torch.equal(last.actual, converted(x))
        assert_close(last.mse_loss, F.mse_loss(converted(x), model(x)))
        assert float(last.sqnr) == pytest.approx(sqnr(converted(x), model(x)), abs=0.01)

    def test_what_was_not_run_or_is_missing_is_left_out(self):
        from torchao.quantization import pt2e as tools

        logged = tools.prepare_for_propagation_comparison(
            pt2e.export(Net(lambda m, x: x.sin().cos()), (x := torch.ones(2),))
        )
        assert tools.extract_results_from_loggers(logged) == {}
        logged(x)
        results = tools.extract_results_from_loggers(logged)
        (summary,) = tools.compare_results(results, dict(list(results.items())[1:])).values()
        assert (summary.ref_node_name, summary.actual_node_name, summary.debug_info.name) == ("cos",) * 3

    def test_results_in_containers(self):
        from torchao.quantization.pt2e._numeric_debugger import OutputLogger, QuantizationComparisonResult

        logger, one = OutputLogger(None), torch.ones(2, requires_grad=True)
        logger({"a": [one, 5]})
        assert not logger.stats[0]["a"][0].requires_grad
        assert QuantizationComparisonResult(logger.stats[0], {"a": [3 * one, 5]}).mse_loss == {"a": [4, None]}
        for other in ({"a": [torch.ones(3), 5]}, {"b": [one, 5]}, {"a": [one, 6]}, 7):
            with pytest.raises(ValueError, match=r"different shapes|must be a Tensor"):
                QuantizationComparisonResult(logger.stats[0], other)

    def test_handles_are_unique_and_kept(self):
        from torchao.quantization.pt2e import generate_numeric_debug_handle

        program = torch.export.export(Net(lambda m, x: x.sin().cos().exp()), (torch.ones(2),))
        nodes = [node for node in program.graph.nodes if node.op == "call_function"]
        nodes[1].meta["custom"] = {"numeric_debug_handle": 7}
        generate_numeric_debug_handle(program)
        assert [node.meta["custom"]["numeric_debug_handle"] for node in nodes] == [8, 7, 9]
