"""PT2E post-training quantization: annotation, observers and converting."""

import dataclasses
import io

import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose
from torch import nn

from qtest import instantiate_backend_tests
from qtest.catalog.models import MODELS
from qtest.catalog.models.architectures import ARCHITECTURES
from qtest.catalog.models.layers import OPERATORS
from qtest.catalog.models.topologies import TOPOLOGIES
from qtest.defects import unsupported
from qtest.graph import pt2e
from qtest.graph.assertions import assert_close_to_float, assert_preserves_float
from qtest.graph.cases import Net
from qtest.graph.pt2e import calls
from qtest.graph.stages import run
from qtest.reference import observers as reference
from qtest.suites.passes.cases import cases, drifting_batches
from qtest.suites.passes.pt2e.crossing import cross, each_case
from qtest.suites.passes.pt2e.graphs import CASES, annotating, grids, outline, with_default_eps

pytestmark = [pytest.mark.torchao, pytest.mark.flow("pt2e")]


@instantiate_backend_tests(only_for="x86")
class TestQuantizePT2E:
    @cases(
        "name, expected",
        linear=("linear_relu", "W Q D linear relu"),
        folded_norm=("conv2d_bn_relu", "W Q D conv2d relu"),
        two_users=("residual_conv2d", "W W Q D D conv2d relu Q D conv2d add"),
        shared_grid=("pool_between_conv2d", "W W Q D conv2d Q D max_pool2d Q D conv2d"),
        float_between=("sigmoid_between_conv2d", "W W Q D conv2d sigmoid Q D conv2d"),
    )
    def test_structure(self, name, expected):
        assert outline(pt2e.static(CASES[name].model(), CASES[name].batches()).reference) == expected

    def test_arithmetic(self):
        model, batches = nn.Sequential(nn.Linear(6, 4)).requires_grad_(False), drifting_batches(5, 6)
        converted = pt2e.static(model, [(batch,) for batch in batches]).reference
        (scale,), (zero_point,) = reference.affine_qparams(*reference.tracked_range(batches), 0, 127)
        assert grids(converted) == [(pytest.approx(scale), zero_point)]
        weight = model[0].weight
        step = reference.symmetric_scale(*reference.tracked_range([weight], axis=0), -128, 127)[:, None]
        stored = getattr(converted, calls(converted, "dequantize_per_channel")[0].args[0].target)
        assert stored.dtype == torch.int8
        assert_allclose(stored, weight.numpy() / step, atol=0.501)
        x = (torch.randint(128, (5, 6)) - zero_point) * scale
        assert_allclose(
            converted(x.float()), x.numpy() @ (stored.numpy() * step).T + model[0].bias.numpy(), atol=1e-4
        )

    def test_dynamic(self):
        case = CASES["unequal_channels_linear"]
        stages = pt2e.static(case.model(), case.batches()[1:], pt2e.x86_quantizer(dynamic=True))
        assert pt2e.operators(stages.reference).count("choose_qparams") == 2
        assert_close_to_float(dataclasses.replace(stages, inputs=(stages.inputs[0] * 100,)), 25)

    @cases(
        "configure, expected",
        by_name=(
            lambda quantizer, config: quantizer.set_module_name_qconfig("2", config),
            "W conv2d flatten Q D linear",
        ),
        by_type=(
            lambda quantizer, config: quantizer.set_module_type_qconfig(nn.Conv2d, config),
            "W Q D conv2d flatten linear",
        ),
        all_but_one=(
            lambda quantizer, config: quantizer.set_global(config).set_module_name_qconfig("0", None),
            "W conv2d flatten Q D linear",
        ),
    )
    def test_choice_of_layers(self, configure, expected):
        case = CASES["conv2d_then_linear"]
        quantizer = configure(type(pt2e.x86_quantizer())(), pt2e.config())
        assert outline(pt2e.static(case.model(), case.batches(), quantizer).reference) == expected

    def test_shared_and_fixed_specs(self):
        def annotate(node, specs):
            if node.target is torch.ops.aten.sigmoid.default:
                return {}, specs.FixedQParamsQuantizationSpec(
                    torch.uint8, 1 / 256, 0, 0, 255, torch.per_tensor_affine
                )
            if node.target is torch.ops.aten.cat.default:
                first, second = node.args[0]
                shared = specs.SharedQuantizationSpec((first, node))
                return {first: pt2e.config().input_activation, second: shared}, shared

        model, batches = Net(lambda _, x: torch.cat([x, -2 * x]).sigmoid()), drifting_batches(20)
        stages = pt2e.static(model, [(batch,) for batch in batches], annotating(annotate))
        (low,), (high,) = reference.tracked_range(batches)
        scale, zero_point = reference.affine_qparams(-2 * high, max(high, -2 * low), 0, 127)
        assert grids(stages.reference) == [(pytest.approx(scale), zero_point)] * 3 + [(1 / 256, 0)]
        assert_close_to_float(stages, 25)

    def test_derived_spec(self):
        def product(observers):
            (first, _), (second, _) = (observer.calculate_qparams() for observer in observers)
            return first * second, torch.zeros(1, dtype=torch.int32)

        def annotate(node, specs):
            x, weight, bias = node.args
            derived = specs.DerivedQuantizationSpec(
                [(x, node), (weight, node)],
                product,
                torch.int32,
                -(2**31),
                2**31 - 1,
                torch.per_tensor_symmetric,
            )
            return (
                {x: pt2e.config().input_activation, weight: pt2e.config().input_activation, bias: derived},
            )

        model = Net(lambda m, x: F.linear(x, m.w, m.b), w=torch.tensor([[0.0, 12.7]]), b=torch.tensor([3.0]))
        converted = pt2e.static(model, [(torch.tensor([[0.0, 2.54]]),)], annotating(annotate)).reference
        (bias,) = [value for value in converted.buffers() if value.dtype == torch.int32]
        assert bias.tolist() == [1500]

    def test_composed_quantizers(self):
        from torchao.quantization.pt2e.quantizer.composable_quantizer import ComposableQuantizer
        from torchao.quantization.pt2e.quantizer.embedding_quantizer import EmbeddingQuantizer

        model, batches = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 4)), [(torch.arange(9),)]
        stages = pt2e.static(
            model, batches, ComposableQuantizer([EmbeddingQuantizer(), pt2e.x86_quantizer()])
        )
        assert outline(stages.reference) == "W W embedding Q D linear"
        assert_close_to_float(stages, 25)
        twice = [annotating(lambda node, specs: ({},)) for _ in range(2)]
        with pytest.raises(RuntimeError, match="has changed annotations on node"):
            pt2e.static(model, batches, ComposableQuantizer(twice))

    def test_convert_options(self):
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e

        stages = pt2e.static(CASES["linear"].model(), CASES["linear"].batches())
        with pytest.raises(ValueError, match="Unexpected argument type for `use_reference_representation`"):
            convert_pt2e(stages.prepared, "yes")
        unfolded = convert_pt2e(stages.prepared, fold_quantize=False)
        assert outline(unfolded) == "quantize_per_channel W Q D linear"
        assert_preserves_float(stages.reference, unfolded, stages.inputs)
        with pytest.raises(NotImplementedError, match=r"Calling train\(\) or eval\(\) is not supported"):
            unfolded.eval()

    def test_save_and_load(self):
        stages, file = (
            pt2e.static(CASES["conv2d_bn_relu"].model(), CASES["conv2d_bn_relu"].batches()),
            io.BytesIO(),
        )
        torch.export.save(torch.export.export(stages.reference, stages.inputs), file)
        loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
        assert torch.equal(run(loaded, stages.inputs), run(stages.reference, stages.inputs))


@instantiate_backend_tests(only_for="x86")
class TestQuantizePT2EOps:
    @each_case(OPERATORS)
    def test_static(self, case):
        cross(case, pt2e.x86_quantizer)


@instantiate_backend_tests(only_for="x86")
class TestQuantizePT2EModels:
    @pytest.mark.nightly
    @each_case(MODELS)
    def test_dynamic(self, case):
        cross(case, lambda: pt2e.x86_quantizer(dynamic=True))

    @pytest.mark.nightly
    @each_case(MODELS)
    def test_qat(self, case):
        if case.name == "instance_norm2d_running_stats":
            unsupported("an exported model switches only its batch norms and dropouts to evaluation")
        usual = dataclasses.replace(case, build=lambda: with_default_eps(case.build()))
        cross(usual, lambda: pt2e.x86_quantizer(training=True), pt2e.qat)

    @each_case((*TOPOLOGIES, *ARCHITECTURES))
    def test_static(self, case):
        cross(case, pt2e.x86_quantizer)
