"""The tools beneath PT2E's passes, on graphs that are built by hand: folding, sharing, tags and helpers."""

import operator

import pytest
import torch
import torch.nn.functional as F
from torch import fx, nn
from torch.testing import assert_close

from qtest import instantiate_parametrized_tests, parametrize
from qtest.graph import pt2e
from qtest.graph.cases import Net, randomize_norms
from qtest.suites.passes.cases import cases
from qtest.suites.passes.pt2e.graphs import annotating, grids, outline

pytestmark = [pytest.mark.torchao, pytest.mark.flow("pt2e")]

aten, decomposed, convert = (
    torch.ops.aten,
    torch.ops.quantized_decomposed,
    torch.ops.prims.convert_element_type,
)
GRID = (0.5, 0, -128, 127, torch.int8)
TAG = "quantization_tag"


@pytest.fixture
def utils():
    from torchao.quantization.pt2e import utils

    return utils


@pytest.fixture
def folding():
    from torchao.quantization.pt2e import constant_fold

    return constant_fold


def with_constants(wiring):
    """A graph whose function sees the floats ``w`` and the integers ``codes`` as buffers."""
    model = Net(lambda m, x: wiring(x, m.w, m.codes), w=torch.tensor([[1.0, 2], [3, 4]])).as_buffers()
    model.register_buffer("codes", torch.ones(2, 2, dtype=torch.int8))
    return pt2e.export(model, (torch.ones(2, 2),))


def constants(model):
    return [node.target for node in model.graph.find_nodes(op="get_attr")]


@instantiate_parametrized_tests
class TestPT2EFolding:
    @cases(
        "wiring, expected, count",
        chain=(lambda x, w, _: x * w.exp().neg(), "mul", 1),
        two_results=(lambda x, w, _: x * (y := w.exp()) + y.neg(), "mul add", 2),
        constructor=(lambda x, w, _: x + torch.ones(2).exp(), "ones exp add", 0),
        dequantized=(
            lambda x, _, codes: x * decomposed.dequantize_per_tensor(codes.neg(), *GRID),
            "D mul",
            1,
        ),
        widened_weight=(
            lambda x, _, codes: x * convert(codes, torch.bfloat16),
            "convert_element_type mul",
            1,
        ),
        turned_weight=(
            lambda x, _, codes: x * convert(codes.permute(1, 0), torch.bfloat16),
            "permute convert_element_type mul",
            1,
        ),
        other_casts=(
            lambda x, w, codes: x * convert(codes, torch.half) * convert(w, torch.bfloat16),
            "mul mul",
            2,
        ),
        other_view=(
            lambda x, _, codes: x * convert(codes.flip(0), torch.bfloat16),
            "mul",
            1,
        ),
        other_turn=(lambda x, _, codes: x * codes.permute(1, 0), "mul", 1),
    )
    def test_what_is_folded(self, folding, wiring, expected, count):
        model, x = with_constants(wiring), torch.randn(2, 2)
        before = model(x)
        folding.constant_fold(model)
        assert (outline(model), len(constants(model))) == (expected, count)
        assert torch.equal(model(x), before)

    def test_a_buffer_that_is_written_is_no_constant(self, folding):
        for write in (lambda x, w: w[0].copy_(x[0]), lambda x, w: w.index_put_((x[0].long() * 0,), x[0])):
            model = with_constants(lambda x, w, _, write=write: (write(x, w), x * w.exp())[1])
            folding.constant_fold(model)
            assert_close(model(torch.full((2, 2), 0.5))[0], 0.5 * torch.full((2,), 0.5).exp())

    def test_a_parameter_beside_a_written_input_is_folded(self, folding):
        model = Net(lambda m, x: x.clone().copy_(m.w.exp()) * m.w.neg(), w=torch.ones(2))
        folding.constant_fold(graph := pt2e.export(model, (torch.ones(2),)))
        assert outline(graph) == "clone copy_ mul"

    def test_a_new_constant_takes_a_free_name(self, folding):
        model = with_constants(lambda x, w, _: x * w.exp() + w.neg())
        model._frozen_param0 = "taken"
        folding.constant_fold(model, lambda node: node.name == "exp")
        folding.constant_fold(model)
        assert constants(model) == ["_frozen_param1", "_frozen_param2"] and not hasattr(model, "w")
        assert all("val" in node.meta for node in model.graph.find_nodes(op="get_attr"))

    def test_inputs_that_are_named_as_constants(self, folding):
        def function(x, w, unused):
            return x * w.exp().neg() + w.sin() + unused

        for skipped, count in [(None, 2), (lambda node: node.name == "sin", 1)]:
            model, w = fx.symbolic_trace(function), torch.randn(2)
            part = folding.run_and_get_constant_graph(model, False, ["w", "unused"], skipped)
            assert_close(part(w)[-count:], (-w.exp(), w.sin())[:count])


@instantiate_parametrized_tests
class TestPT2ENormFolding:
    @parametrize("bias", [True, False])
    @parametrize("kind", ["conv", "linear"], name_fn=str)
    def test_a_decomposed_norm_after_two_calls_is_folded_once(self, utils, kind, bias):
        layer = nn.Conv1d(3, 3, 1, bias=bias) if kind == "conv" else nn.Linear(3, 3, bias=bias)
        norm, x = (
            randomize_norms(nn.BatchNorm1d(3, 0.3)),
            torch.randn((2, 3, 4) if kind == "conv" else (2, 3)),
        )

        def wiring(m, x):
            statistics = m.norm.weight, m.norm.bias, m.norm.running_mean, m.norm.running_var
            for _ in range(1 + bias):
                x = aten._native_batch_norm_legit_no_training(m.layer(x), *statistics, 0.1, 0.3)[0].sin()
            return x

        model = Net(wiring, layer=layer, norm=norm)
        graph = pt2e.export(model, (x,))
        getattr(utils, f"_fuse_{kind}_bn_")(graph)
        assert len(pt2e.operators(graph)) == 2 + 2 * bias
        assert_close(graph(x), model(x))


@instantiate_parametrized_tests
class TestPT2EAnnotatedGraphs:
    def test_a_fixed_spec_rounds_in_training(self):
        def annotate(node, specs):
            return {}, specs.FixedQParamsQuantizationSpec(torch.uint8, 0.25, 1, 0, 3, torch.per_tensor_affine)

        prepared = pt2e.prepare_qat(
            Net(lambda m, x: x.neg()), (x := torch.tensor([1, -0.3, -1]),), annotating(annotate)
        )
        assert prepared(x).tolist() == [-0.25, 0.25, 0.5]

    def test_a_quantizer_may_change_the_graph_and_the_observers(self):
        from torchao.quantization.pt2e import FixedQParamsObserver
        from torchao.quantization.pt2e.quantizer.composable_quantizer import ComposableQuantizer

        def to_cosine(model):
            pt2e.calls(model, "sin")[0].target = aten.cos.default
            return model

        def fix_grids(model, observers):
            observers.update(dict.fromkeys(observers, FixedQParamsObserver(0.5, 2)))

        for flow in (pt2e.static, pt2e.qat):
            inner = annotating(lambda node, specs: ({}, pt2e.config().input_activation))
            quantizer, validated = ComposableQuantizer([inner]), []
            inner.transform_for_annotation, quantizer.prepare_obs_or_fq_callback = to_cosine, fix_grids
            quantizer.validate = validated.append
            converted = flow(Net(lambda m, x: x.sin()), [(torch.ones(2),)], quantizer=quantizer).reference
            assert (outline(converted), grids(converted), len(validated)) == ("cos Q D", [(0.5, 2)], 1)
            with pytest.raises(NotImplementedError, match="is not supported"):
                converted.train()

    def test_users_of_one_tensor_share_a_grid_only_if_their_specs_agree(self):
        def annotate(node, specs):
            scale, zero_point = {"cos": (0.25, 0), "tan": (0.5, 1)}.get(node.name, (0.5, 0))
            spec = specs.FixedQParamsQuantizationSpec(
                torch.uint8, scale, zero_point, 0, 9, torch.per_tensor_affine
            )
            return None if node.name == "stack" else ({node.args[0]: spec},)

        model = Net(lambda m, x: torch.stack([x.sin(), x.cos(), x.tan(), x.exp()]))
        converted = pt2e.static(model, [(torch.ones(2),)], annotating(annotate)).reference
        assert sorted(grids(converted)) == [(0.25, 0), (0.5, 0), (0.5, 1)]

    def test_an_input_may_share_with_a_later_one(self):
        def annotate(node, specs):
            spec = pt2e.config().input_activation
            if node.name == "cat":
                first, second = node.args[0]
                shared = specs.SharedQuantizationSpec((second, node))
                return {first: shared, second: spec}, shared
            return {}, spec

        model = Net(lambda m, x: torch.cat([x.sin(), x.exp()]))
        converted = pt2e.static(model, [(torch.ones(2),)], annotating(annotate)).reference
        assert outline(converted) == "sin Q D exp Q D cat Q D" and len(set(grids(converted))) == 1

    def test_a_user_may_share_with_another_user_of_its_input(self):
        def annotate(node, specs):
            x = node.args[0]
            if node.name == "cos":
                return ({x: specs.SharedQuantizationSpec((x, next(iter(x.users))))},)
            return ({x: pt2e.config().input_activation},) if node.name == "sin" else None

        model = Net(lambda m, x: x.sin() + x.cos())
        converted = pt2e.static(model, [(torch.ones(2),)], annotating(annotate)).reference
        assert outline(converted) == "Q D D sin cos add"

    def test_an_output_that_is_no_tensor_is_not_rounded(self):
        quantizer = annotating(lambda node, specs: ({}, pt2e.config().input_activation))
        converted = pt2e.static(Net(lambda m, x: x.split(2)[0]), [(torch.ones(2),)], quantizer).reference
        assert outline(converted) == "split getitem Q D"

    def test_a_buffer_that_is_written_in_place_is_not_rounded(self):
        def annotate(node, specs):
            return (dict.fromkeys(node.all_input_nodes, pt2e.config().input_activation),)

        model = Net(lambda m, x: m.total.add_(x.sin().mul_(2)), total=torch.zeros(2)).as_buffers()
        converted = pt2e.static(model, [(torch.ones(2),)], annotating(annotate)).reference
        assert outline(converted) == "Q D sin Q D mul_ Q D add_"

    def test_a_tensor_in_a_keyword_is_refused(self):
        model = Net(lambda m, x: torch.searchsorted(x, x, sorter=x.argsort()))
        with pytest.raises(AssertionError, match="Kwarg 'sorter'"):
            pt2e.static(model, [(torch.ones(2),)], annotating(lambda node, specs: ({},)))

    @parametrize("kind", ["per_channel", "symmetric", "groups", "dynamic_groups"], name_fn=str)
    def test_tags_reach_each_kind_of_rounding(self, tools, kind):
        """Quantizing a weight, and the views before it, takes the weight's tag. The rest takes the user's."""
        from torchao.quantization import MappingType, PerGroup
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e
        from torchao.quantization.pt2e.quantizer import QuantizationSpec

        dynamic, groups = kind in ("symmetric", "dynamic_groups"), "groups" in kind
        observer, qscheme = tools.PerChannelMinMaxObserver, torch.per_channel_symmetric
        if kind == "symmetric":
            observer, qscheme = tools.PlaceholderObserver, torch.per_tensor_symmetric
        if groups:
            options = {
                "mapping_type": MappingType.SYMMETRIC,
                "target_dtype": torch.int8,
                "granularity": PerGroup(2),
            }
            affine = tools._affine_quantization.AffineQuantizedPlaceholderObserver
            observer = (affine if dynamic else tools.fake_quantize.AffineFakeQuantize).with_args(**options)
        spec = QuantizationSpec(torch.int8, observer, -127, 127, qscheme, 0, dynamic)

        def annotate(node, specs):
            if node.name == "permute":
                node.args[0].meta[TAG] = "weight"
            if node.name == "linear":
                node.meta[TAG] = "layer"
                return ({node.args[0 if dynamic else 1]: spec},)

        model, x = Net(lambda m, x: F.linear(x, m.w.permute(1, 0)), w=torch.randn(4, 2)), torch.randn(3, 4)
        prepared = torch.no_grad()(tools.quantize_pt2e.prepare_pt2e)(
            pt2e.export(model, (x,)), annotating(annotate)
        )
        prepared(x)
        converted = convert_pt2e(prepared, fold_quantize=False)
        nodes = [node for node in converted.graph.nodes if node.op == "call_function"]
        tags = [node.meta.get(TAG) for node in nodes if node.target is not operator.getitem]
        assert tags == (
            [*["layer"] * 3, None, "layer"] if dynamic else ["weight", "weight", "layer", "layer"]
        )
        assert_close(
            converted(x), model(x), rtol=0, atol=float(x.abs().max() * model.w.abs().max()) * 4 / 250
        )

    def test_branches_are_visited_after_their_graph(self):
        from torchao.quantization.pt2e.graph_utils import bfs_trace_with_node_process

        root, graph, names = nn.Module(), fx.Graph(), []
        root.a, root.b, root.c = (
            fx.symbolic_trace(Net(lambda m, x, f=f: f(x))) for f in (torch.neg, torch.sin, torch.cos)
        )
        x, (a, b, c) = graph.placeholder("x"), map(graph.get_attr, "abc")
        graph.call_function(torch.ops.higher_order.cond, (x, a, b, ()))
        graph.output(graph.call_function(torch.ops.higher_order.map_impl, (c, [x], [])))
        bfs_trace_with_node_process(fx.GraphModule(root, graph), lambda node: names.append(node.name))
        assert names == ["a", "b", "c", "cond", "map_impl", "neg", "sin", "cos"]


class TestPT2EHelpers:
    def test_each_module_gets_its_example_inputs(self, utils):
        class Scaled(nn.Module):
            def forward(self, x, factor=2, offset=3):
                return x * factor + offset

        model = Net(lambda m, x: m.last(m.first(x, 4, offset=5), 7), first=Scaled(), last=Scaled())
        call = nn.Module.__call__
        assert utils.get_fqn_to_example_inputs(model, (1,)) == {
            "": (1,),
            "first": (1, 4, 5),
            "last": (9, 7, 3),
        }
        assert nn.Module.__call__ is call

    def test_names_and_children(self, utils):
        model = nn.Sequential(
            nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(1, 1)), nn.ReLU())
        )
        assert utils.getattr_from_fqn(model, "0.1") is model[0][1]
        assert [utils._parent_name(name) for name in ("a.b.c", "a")] == [("a.b", "c"), ("", "a")]
        leaves = [utils.has_no_children_ignoring_parametrizations(each) for each in (*model[0], model)]
        assert leaves == [True, True, False]
        model[0][0].child = nn.ReLU()
        assert not utils.has_no_children_ignoring_parametrizations(model[0][0])

    def test_dtypes_and_dicts_of_observers(self, tools, utils):
        stored = [utils.to_underlying_dtype(each) for each in (torch.qint8, torch.quint4x2, torch.int16)]
        assert stored == [torch.int8, torch.uint8, torch.int16]
        assert utils.get_qparam_dict(tools.PlaceholderObserver()) == {"qscheme": None, "dtype": torch.float32}
        observer = tools.PerChannelMinMaxObserver(qscheme=torch.per_channel_symmetric)
        observer(torch.ones(1, 1))
        assert utils.get_qparam_dict(observer)["qscheme"] is torch.per_channel_affine

    def test_arguments_are_completed_from_the_schema(self, utils):
        schema = aten.add.Tensor._schema.arguments
        assert utils._get_all_arguments((1,), {"other": 2}, schema) == [1, 2, 1]
        assert utils._get_all_arguments((1, 2), {"alpha": 3}, schema) == [1, 2, 3]

    def test_equal_literals_may_share_a_placeholder(self, utils):
        for options, count in [({}, 4), ({"merge_dup": True}, 3), ({"exclude_literals": [2]}, 2)]:
            graph = pt2e.export(Net(lambda m, x: (x * 2 + 2) * 3), (torch.ones(1),))
            utils._replace_literals_with_new_placeholders(graph, **options)
            assert len(graph.graph.find_nodes(op="placeholder")) == count
