"""The workflows of quantization-aware training. The arithmetic of a step is in the records."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from qtest import instantiate_parametrized_tests, parametrize
from qtest.catalog.defects.torchao import workflows as defects
from qtest.catalog.defects.torchao.training import qat_gradient_stops_at_range_ends
from qtest.defects import known
from qtest.graph.diagnosis import sqnr
from qtest.reference.float_schemes import NVFP4, Float8
from qtest.reference.integer_schemes import Affine, Offset
from qtest.suites.passes.cases import cases
from qtest.suites.passes.pt2e.estimates import assert_follows
from qtest.suites.torchao.models import kinds, nested, quantized, subclasses

TOKENS = torch.arange(8)
EMBEDDING = {"padding_idx": 1, "max_norm": 50.0, "norm_type": 1.0, "scale_grad_by_freq": True, "sparse": True}


@pytest.fixture
def qat(ao):
    return ao.qat


def any_layer(module, name):
    return isinstance(module, nn.Linear | nn.Embedding)


def int4(qat, **options):
    return qat.IntxFakeQuantizeConfig(torch.int4, group_size=32, **options)


def per_token(qat, **options):
    return qat.IntxFakeQuantizeConfig(torch.int8, "per_token", is_symmetric=False, **options)


def options_of(embedding):
    return {name: getattr(embedding, name) for name in EMBEDDING}


@instantiate_parametrized_tests
class TestTorchaoQATWorkflow:
    @parametrize("algorithm", ["affine", "hqq_scale_only"], name_fn=str)
    def test_converted_model_is_the_prepared_one(self, ao, qat, algorithm):
        model, least = nested(), ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32))
        base = ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32), intx_choose_qparams_algorithm=algorithm)
        prepared = quantized(ao, model, qat.QATConfig(base, step="PREPARE"), filter_fn=any_layer)
        assert kinds(prepared, "table", "first") == ["FakeQuantizedEmbedding", "FakeQuantizedLinear"]
        converted = quantized(ao, prepared, qat.QATConfig(base, step="convert"), filter_fn=any_layer)
        assert (
            kinds(converted, "table", "first") == ["Embedding", "Linear"] and len(subclasses(converted)) == 4
        )

        def trains_with_min_max():
            assert_close(prepared(TOKENS), quantized(ao, model, least, filter_fn=any_layer)(TOKENS))

        with known(defects.qat_ignores_hqq, when=algorithm != "affine", instead=trains_with_min_max):
            assert_close(converted(TOKENS), prepared(TOKENS))

    @parametrize("weights", [True, False])
    def test_without_a_base_config_the_float_model_comes_back(self, ao, qat, weights):
        model = nested()
        config = qat.QATConfig(activation_config=per_token(qat), weight_config=int4(qat) if weights else None)
        prepared = quantized(ao, model, config)
        assert not torch.equal(prepared(TOKENS), model(TOKENS))
        with known(defects.qat_convert_needs_weight_config, when=not weights):
            converted = quantized(ao, prepared, qat.QATConfig(step="convert"), filter_fn=any_layer)
        assert torch.equal(converted(TOKENS), model(TOKENS))

    @parametrize("older", [False, True])
    def test_an_embedding_keeps_its_options(self, ao, qat, older):
        model = nn.Sequential(nn.Embedding(8, 32, **EMBEDDING))
        steps = qat.QATConfig(weight_config=int4(qat)), qat.QATConfig(step="convert")
        if older:
            steps = (
                qat.IntXQuantizationAwareTrainingConfig(None, int4(qat)),
                qat.FromIntXQuantizationAwareTrainingConfig(),
            )
        prepared = quantized(ao, model, steps[0], filter_fn=any_layer)
        converted = quantized(ao, prepared, steps[1], filter_fn=any_layer)
        assert options_of(prepared[0]) == options_of(converted[0]) == EMBEDDING
        assert_follows(prepared(TOKENS), Affine(-8, 7, (32,)), model[0].weight)
        assert type(converted[0]) is nn.Embedding and torch.equal(converted[0].weight, model[0].weight)

    def test_a_model_without_data_is_prepared_and_converted(self, ao, qat):
        prepared = quantized(
            ao, nested().to("meta"), qat.QATConfig(weight_config=int4(qat)), filter_fn=any_layer
        )
        converted = quantized(ao, prepared, qat.QATConfig(step="convert"), filter_fn=any_layer)
        assert [each.shape for each in converted.parameters()] == [
            each.shape for each in nested().parameters()
        ]

    @cases(
        "config",
        intx=lambda qat: (per_token(qat), int4(qat)),
        float8=lambda qat: (
            qat.Float8FakeQuantizeConfig(),
            qat.fake_quantize_config.Int4WeightFakeQuantizeConfig(32),
        ),
    )
    def test_switching_off_and_on(self, ao, qat, config):
        model, (activations, weights) = nested()[1:], config(qat)
        prepared, x = quantized(ao, model, qat.QATConfig(None, activations, weights)), torch.randn(3, 32)
        rounded = prepared(x)
        assert torch.equal(prepared.apply(qat.linear.disable_linear_fake_quant)(x), model(x))
        assert torch.equal(prepared.apply(qat.linear.enable_linear_fake_quant)(x), rounded)

    def test_a_static_quantizer_keeps_its_first_scales(self, qat):
        x = torch.randn(4, 32)
        for config in (int4(qat, is_dynamic=False), per_token(qat, is_dynamic=False)):
            fake_quantizer = qat.FakeQuantizerBase.from_config(config)
            fake_quantizer(x)
            assert fake_quantizer(100 * x).abs().max() < 1.2 * x.abs().max()

    def test_learned_ranges_are_trained_and_converted(self, ao, qat):
        config, x = int4(qat, is_dynamic=False, range_learning=True), torch.randn(5, 32)
        model = quantized(ao, nn.Sequential(nn.Linear(32, 4)), qat.QATConfig(weight_config=config))
        with pytest.raises(ValueError, match="must be initialized"):
            model(x)
        qat.initialize_fake_quantizers(model, (x,))
        weight, scale = model[0].weight, model[0].weight_fake_quantizer.scale
        scale.data *= 0.8
        rounded = model[0].weight_fake_quantizer(weight)
        rounded.sum().backward()
        codes = (weight / scale).round()

        def assert_gradient_passes(low, high):
            inside = (low <= codes) & (codes <= high)
            assert_close(scale.grad, (codes.clamp(-8, 7) - inside * weight / scale).sum(1, True))

        base, expected = ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)), model(x)
        ao.quantize_(model, qat.QATConfig(base, step="convert"))
        assert_close(model(x), expected)
        assert base.intx_choose_qparams_algorithm == "affine"
        with known(qat_gradient_stops_at_range_ends, instead=lambda: assert_gradient_passes(-7, 6)):
            assert_gradient_passes(-8, 7)

    def test_asymmetric_ranges_learn_their_zero_points_too(self, qat):
        config = per_token(qat, is_dynamic=False, range_learning=True, zero_point_precision=torch.float32)
        fake_quantizer, x = qat.IntxFakeQuantizer(config), torch.randn(3, 8)
        qat.initialize_fake_quantizers(fake_quantizer, (x,))
        learned = dict(fake_quantizer.named_parameters())
        assert list(learned) == ["scale", "zero_point"] and all(
            each.requires_grad for each in learned.values()
        )
        assert_follows(fake_quantizer(x), Affine(mapping="ASYMMETRIC"), x)

    def test_a_new_range_learns_from_the_first_grid(self, qat):
        fake_quantizer, x = (
            qat.IntxFakeQuantizer(int4(qat, is_dynamic=False, range_learning=True)),
            torch.zeros(2, 32),
        )
        x[1] = 7.5
        qat.initialize_fake_quantizers(fake_quantizer, (x,))
        assert fake_quantizer.scale.flatten().tolist() == [pytest.approx(1e-9, abs=1e-12), 1]
        assert [name for name, _ in fake_quantizer.named_parameters()] == ["scale"]

    def test_learned_ranges_convert_with_dynamic_activations(self, ao, qat):
        weights, x = int4(qat, is_dynamic=False, range_learning=True), torch.randn(5, 32)
        model = quantized(ao, nn.Sequential(nn.Linear(32, 4)), qat.QATConfig(None, per_token(qat), weights))
        qat.initialize_fake_quantizers(model, (x,))
        model[0].weight_fake_quantizer.scale.data *= 0.8
        base, expected = ao.Int8DynamicActivationIntxWeightConfig(torch.int4), model(x)
        ao.quantize_(model, qat.QATConfig(base, step="convert"))
        assert_close(model(x), expected)

    @parametrize("dynamic", [True, False])
    def test_nvfp4_trains_with_the_scales_of_its_base_config(self, ao, qat, dynamic):
        from torchao.prototype.mx_formats import NVFP4DynamicActivationNVFP4WeightConfig

        config = qat.QATConfig(NVFP4DynamicActivationNVFP4WeightConfig(False, dynamic))
        layer = quantized(ao, nn.Sequential(nn.Linear(16, 16)), config)[0]
        for each, swizzled in [(layer.activation_config, False), (layer.weight_config, True)]:
            assert (each.use_per_tensor_scale, each.use_swizzled_scales) == (dynamic, swizzled)
            assert not each.use_triton_kernel

    def test_int4_for_float8_activations_rounds_twice(self, ao, qat):
        layer = nn.Sequential(nn.Linear(256, 4))
        prepared = quantized(ao, layer, qat.QATConfig(ao.Float8DynamicActivationInt4WeightConfig()))[0]
        groups = ao.Float8Tensor.from_hp(layer[0].weight.detach()).dequantize().view(4, 2, 128)
        step = groups.abs().amax(-1, keepdim=True) / 8
        codes = prepared.weight_fake_quantizer(layer[0].weight).view(4, 2, 128) / step
        assert_close(codes, codes.round())
        assert (codes - (groups / step).clamp(-8, 7)).abs().max() < 0.501
        assert_follows(prepared.activation_fake_quantizer(groups), Float8(), groups)


@instantiate_parametrized_tests
class TestTorchaoOlderQuantizers:
    def test_composed_quantizers_reach_nested_layers(self, qat):
        model = nn.Sequential(nested())
        model[0].table = nn.Embedding(8, 32, **EMBEDDING)
        quantizer = qat.ComposableQATQuantizer(
            [qat.Int8DynActInt4WeightQATQuantizer(32), qat.Int4WeightOnlyEmbeddingQATQuantizer(16)]
        )
        prepared = quantizer.prepare(copy.deepcopy(model))
        assert_follows(prepared[0].table(TOKENS), Affine(-8, 7, (16,)), model[0].table.weight)
        converted = quantizer.convert(copy.deepcopy(prepared))
        assert kinds(converted[0], "table", "block.2") == [
            "Int4WeightOnlyEmbedding",
            "Int8DynActInt4WeightLinear",
        ]
        assert options_of(prepared[0].table) == options_of(converted[0].table) == EMBEDDING
        assert_close(converted(TOKENS), prepared(TOKENS))
        prepared[0].table.disable_fake_quant()
        assert torch.equal(prepared.apply(qat.linear.disable_8da4w_fake_quant)(TOKENS), model(TOKENS))
        prepared[0].table.enable_fake_quant()
        assert_close(prepared.apply(qat.linear.enable_8da4w_fake_quant)(TOKENS), converted(TOKENS))

    def test_8da4w_after_training_is_8da4w_without(self, qat):
        from torchao.quantization.linear_quant_modules import Int8DynActInt4WeightQuantizer

        model, quantizer = nested(), qat.Int8DynActInt4WeightQATQuantizer(32)
        expected = quantizer.prepare(copy.deepcopy(model))(TOKENS)
        assert_close(Int8DynActInt4WeightQuantizer(32).quantize(model)(TOKENS), expected)
        assert kinds(model, "first") == ["Int8DynActInt4WeightLinear"]
        assert quantizer.get_weight_fake_quantize_config().group_size == 32
        assert quantizer.get_activation_fake_quantize_config().dtype is torch.int8

    @cases("inputs, tiles", whole=(64, 2), padded=(64, 8))
    def test_int4_takes_the_layers_without_bias(self, ao, inputs, tiles):
        from torchao.quantization.linear_quant_modules import Int4WeightOnlyQuantizer

        model = nn.Sequential(nn.Sequential(nn.Linear(inputs, 16, bias=False)), nn.Linear(16, 16)).bfloat16()
        weight = model[0][0].weight
        Int4WeightOnlyQuantizer(32, inner_k_tiles=tiles, device=torch.device("cpu")).quantize(model)
        assert kinds(model, "0.0", "1") == ["WeightOnlyInt4Linear", "Linear"]
        assert_follows(model[0](torch.eye(inputs).bfloat16()).T, Offset((32,)), weight)

    def test_int4_without_padding_passes_over_a_layer_and_takes_the_next(self, ao):
        from torchao.quantization.linear_quant_modules import Int4WeightOnlyQuantizer

        model = nn.Sequential(nn.Linear(32, 64, bias=False), nn.Linear(64, 16, bias=False)).bfloat16()
        first, second = (layer.weight.clone() for layer in model)
        Int4WeightOnlyQuantizer(32, False, 4, torch.device("cpu")).quantize(model)
        assert torch.equal(model[0].weight, first)
        assert_follows(model[1](torch.eye(64).bfloat16()).T, Offset((32,)), second)

    def test_int4_training_can_be_switched_off(self, qat):
        model, x = nn.Sequential(nn.Linear(32, 16, bias=False)).bfloat16(), torch.randn(2, 32).bfloat16()
        prepared = qat.Int4WeightOnlyQATQuantizer(32, 2).prepare(copy.deepcopy(model))
        with known(defects.qat_int4_cannot_be_switched):
            assert torch.equal(prepared.apply(qat.linear.disable_4w_fake_quant)(x), model(x))

    def test_layers_by_default(self, ao, qat):
        """As torch's, but that a linear layer has no bias. The older ones have groups of 32 or 256."""
        older = qat.embedding.Int4WeightOnlyQATEmbedding(2, 64), qat.embedding.Int4WeightOnlyEmbedding(2, 64)
        table, tokens = qat.FakeQuantizedEmbedding(2, 64), torch.arange(2)
        assert [options_of(each) for each in (table, *older)] == [options_of(nn.Embedding(2, 64))] * 3
        assert torch.equal(table(tokens), table.weight) and older[1].scale.shape == older[
            1
        ].zero_point.shape == (2, 2)
        assert_follows(older[0](tokens), Affine(-8, 7, (32,)), older[0].weight)
        linears = qat.linear.Int8DynActInt4WeightQATLinear(256, 8), qat.linear.Int4WeightOnlyQATLinear(256, 8)
        assert [each.bias for each in (qat.FakeQuantizedLinear(2, 2), *linears)] == [None] * 3
        assert [each.weight_fake_quantizer.config.group_size for each in linears] == [256, 256]
        assert linears[1].inner_k_tiles == 8 and "FakeQuantizer(" in repr(linears[1])

    @cases(
        "make, scheme, dtype",
        int8_int4=(lambda qat: qat.Int8DynActInt4WeightQATQuantizer(), Affine(-8, 7, (256,)), torch.float32),
        int4=(lambda qat: qat.Int4WeightOnlyQATQuantizer(), Offset((256,)), torch.bfloat16),
        float8_int4=(lambda qat: qat.Float8ActInt4WeightQATQuantizer(), Affine(-8, 7, (64,)), torch.bfloat16),
        float8_rows=(lambda qat: qat.Float8ActInt4WeightQATQuantizer(None), Affine(-8, 7), torch.bfloat16),
        embedding=(
            lambda qat: qat.Int4WeightOnlyEmbeddingQATQuantizer(),
            Affine(-8, 7, (256,)),
            torch.float32,
        ),
    )
    def test_the_default_groups_follow_the_weight_as_it_trains(self, qat, make, scheme, dtype):
        model = nn.Sequential(nn.Sequential(nn.Linear(512, 16, bias=False), nn.Embedding(2, 512))).to(dtype)
        (layer,) = (each for each in make(qat).prepare(model)[0] if hasattr(each, "weight_fake_quantizer"))
        for weight in (layer.weight, 3 * layer.weight):
            assert_follows(layer.weight_fake_quantizer(weight), scheme, weight)

    @parametrize("kind", ["int4", "int8_int4", "embedding"], name_fn=str)
    def test_a_nested_layer_converts_to_a_state_that_a_new_layer_loads(self, ao, qat, kind):
        modules, cpu = ao.linear_quant_modules, torch.device("cpu")
        quantizer, layer, new, x = {
            "int4": (
                qat.Int4WeightOnlyQATQuantizer(128),
                nn.Linear(256, 16, bias=False).bfloat16(),
                modules.WeightOnlyInt4Linear(256, 16, device=cpu),
                torch.randn(2, 3, 256).bfloat16(),
            ),
            "int8_int4": (
                qat.Int8DynActInt4WeightQATQuantizer(),
                nn.Linear(512, 4),
                modules.Int8DynActInt4WeightLinear(512, 4),
                torch.randn(2, 3, 512),
            ),
            "embedding": (
                qat.Int4WeightOnlyEmbeddingQATQuantizer(32),
                nn.Embedding(8, 64),
                qat.embedding.Int4WeightOnlyEmbedding(8, 64),
                TOKENS,
            ),
        }[kind]
        model = quantizer.prepare(nn.Sequential(nn.Sequential(layer)))
        trained, converted = model(x), quantizer.convert(model)[0][0]
        new.load_state_dict(converted.state_dict())
        assert (
            type(converted) is type(new) and torch.equal(new(x), converted(x)) and sqnr(trained, new(x)) > 30
        )

    def test_layers_that_the_groups_do_not_fit(self, ao, qat):
        modules, cpu = ao.linear_quant_modules, torch.device("cpu")

        def model():
            return nn.Sequential(
                nn.Linear(96, 8, bias=False), nn.Linear(256, 8, bias=False), nn.Linear(256, 8)
            )

        unpadded = modules.Int4WeightOnlyQuantizer(32, False, 4, cpu)._convert_for_runtime(model())
        assert kinds(unpadded, *"012") == ["Linear", "WeightOnlyInt4Linear", "Linear"]
        padded = modules.Int4WeightOnlyQuantizer(device=cpu)._convert_for_runtime(model())
        assert [(each.in_features, each.groupsize, each.inner_k_tiles) for each in padded[:2]] == [
            (1024, 256, 8),
            (256, 256, 8),
        ]
        modules.replace_linear_int4(skipping := model(), 32, 2, True, lambda weight: weight.shape[1] == 96)
        assert kinds(skipping, *"01") == ["Linear", "WeightOnlyInt4Linear"]
        for quantizer in (modules.Int8DynActInt4WeightQuantizer(), qat.Int8DynActInt4WeightQATQuantizer()):
            replace = getattr(quantizer, "prepare", None) or quantizer._convert_for_runtime
            assert [type(each) is nn.Linear for each in replace(model())] == [True, False, False]
        with pytest.raises(ValueError, match="Padding for QAT 4w is not supported"):
            qat.Int4WeightOnlyQATQuantizer(32).prepare(model())
        for kind in (modules.Int4WeightOnlyQuantizer, qat.Int4WeightOnlyQATQuantizer):
            assert [kind(64, inner_k_tiles=4).groupsize, kind(128).groupsize] == [64, 128]
            for options in ({"groupsize": 16}, {"inner_k_tiles": 3}):
                with pytest.raises(AssertionError):
                    kind(**options)

    def test_a_narrow_format_takes_no_other_format_for_its_inputs(self, ao, qat):
        from torchao.prototype.qat import MXFakeQuantizeConfig, NVFP4FakeQuantizeConfig

        for weights in (MXFakeQuantizeConfig(), NVFP4FakeQuantizeConfig()):
            with pytest.raises(AssertionError):
                quantized(ao, nn.Sequential(nn.Linear(32, 32)), qat.QATConfig(None, per_token(qat), weights))

    @parametrize("overall", [False, True])
    def test_nvfp4_trains_on_the_rounded_values(self, ao, qat, monkeypatch, overall):
        """The product needs a GPU, so one of the dense values stands in for it."""
        from torchao.prototype.qat import nvfp4

        def product(x, weight, _, bias):
            rounded.extend([x.dequantize(), weight.dequantize().T])
            return nn.functional.linear(*rounded, bias)

        monkeypatch.setattr(nvfp4, "_addmm_nvfp4_dispatch", product)
        config, rounded = nvfp4.NVFP4FakeQuantizeConfig(overall), []
        layer, x, back = nn.Linear(32, 16), torch.randn(2, 3, 32, requires_grad=True), torch.randn(6, 16)
        prepared = nvfp4.NVFP4FakeQuantizedLinear.from_linear(layer, config, config)
        output = prepared(x)
        output.backward(back.view(2, 3, 16))
        for got, source in zip(rounded, (x.flatten(0, 1), layer.weight), strict=True):
            assert_follows(got, NVFP4(overall), source)
        assert_close(output.flatten(0, 1), nn.functional.linear(*rounded, layer.bias))
        assert_close((x.grad.flatten(0, 1), layer.weight.grad), (back @ rounded[1], back.T @ rounded[0]))
        plain = prepared.to_linear()
        assert type(plain) is nn.Linear and plain.weight is layer.weight and plain.bias is layer.bias

    def test_older_names_warn(self, qat):
        for make in (
            lambda: qat.FakeQuantizeConfig(torch.int4, group_size=2),
            lambda: qat.FakeQuantizer(int4(qat)),
            qat.IntXQuantizationAwareTrainingConfig,
            qat.FromIntXQuantizationAwareTrainingConfig,
        ):
            with pytest.warns(UserWarning, match="is deprecated"):
                make()
        assert [qat.utils._get_qmin_qmax(3, *more) for more in [(), (False,)]] == [(-4, 3), (0, 7)]

    def test_the_older_tensor_is_its_float_values_when_switched_off(self, ao):
        from torchao.quantization.qat.affine_fake_quantized_tensor import _to_affine_fake_quantized

        weight, x = torch.randn(4, 4), torch.randn(4, 4)
        tensor = _to_affine_fake_quantized(weight.clone(), ao.MappingType.SYMMETRIC, (1, 4), torch.int8)
        assert tensor.fake_quant_enabled and not tensor.requires_grad
        tensor.fake_quant_enabled = False
        for operation in (
            lambda t: nn.functional.linear(t, t, x[0]),
            lambda t: nn.functional.linear(x, t),
            lambda t: torch.addmm(x, t, t.t()) + torch.mm(t.detach(), x) + torch.mm(x, t),
            lambda t: (x + t).clone().mul_(3).add_(t).split(2)[1],
            lambda t: t.to("cpu").clone().copy_(x),
            lambda t: t.new_zeros(2) + torch.empty_like(t).dim(),
        ):
            got = operation(tensor)
            assert_close(got if type(got) is torch.Tensor else got.get_value(), operation(weight))


REFUSED = {
    "QATConfig()": "Must specify",
    "QATConfig(INTX, step='train')": "`step` must be one of",
    "QATConfig(INTX, activation_config=INT4)": "both `base_config` and `activation_config`",
    "QATConfig(INTX, weight_config=INT4)": "both `base_config` and `weight_config`",
    "QATConfig(weight_config=INT4, step='convert')": "in the convert step",
    "QATConfig(activation_config=INT4, step='convert')": "in the convert step",
    "QATConfig(INT4)": "was passed as `base_config`",
    "QATConfig(ao.Int8WeightOnlyConfig())": "Unexpected base config",
    "QATConfig(ao.IntxWeightOnlyConfig(torch.int1))": "int2",
    "QATConfig(ao.IntxWeightOnlyConfig(mapping_type=ao.MappingType.ASYMMETRIC))": "symmetric",
    "QATConfig(ao.Int4WeightOnlyConfig(int4_packing_format='tile_packed_to_4d'))": "Packing format must be",
    "QATConfig(activation_config=INT4)": "not supported for embedding",
    "IntXQuantizationAwareTrainingConfig(INT4)": "not supported for embedding",
    "QATConfig(weight_config=INT4)": "does not have QAT support",
    "QATConfig(weight_config=IntxFakeQuantizeConfig(torch.int4, group_size=5))": "must be == 0",
    "IntxFakeQuantizeConfig(torch.int16, 'per_token')": "Unsupported dtype",
    "IntxFakeQuantizeConfig(torch.int8)": "At least one of",
    "IntxFakeQuantizeConfig(torch.int8, 'per_group')": "no `group_size`",
    "IntxFakeQuantizeConfig(torch.int8, 'per_token', group_size=8)": "conflicts with granularity",
    "IntxFakeQuantizeConfig(torch.int8, 'per_layer')": "Unexpected granularity",
    "IntxFakeQuantizeConfig(torch.int8, 8)": "unexpected type",
    "IntxFakeQuantizeConfig(torch.int8, ao.PerRow())": "is not supported",
    "IntxFakeQuantizeConfig(torch.int8, ao.PerAxis(1))": "Only axis=0",
    "IntxFakeQuantizeConfig(torch.int8, 'per_token', ao.MappingType.SYMMETRIC, is_symmetric=1)": "both",
    "FakeQuantizeConfig(torch.int8, 'per_token', ao.MappingType.SYMMETRIC_NO_CLIPPING_ERR)": "MappingType",
    "IntxFakeQuantizeConfig(torch.int8, 'per_token', range_learning=True)": "not compatible",
    "IntxFakeQuantizeConfig(torch.int8, 'per_token', zero_point_domain=None)": "ZeroPointDomain.NONE",
    "IntxFakeQuantizeConfig(torch.int8, 'per_token').group_size": "`group_size` is undefined",
    "Float8FakeQuantizeConfig(torch.int8)": "not a float8 dtype",
    "Float8FakeQuantizeConfig(granularity=ao.PerRow)": "granularity object",
    "Float8FakeQuantizeConfig(granularity=ao.PerGroup(8))": "Expected PerRow or PerTensor",
    "fake_quantize_config.Int4WeightFakeQuantizeConfig(32, torch.float32)": "are supported",
    "QATConfig(ao.Int8DynamicActivationIntxWeightConfig(torch.int1))": "int2",
    "QATConfig(ao.Int8DynamicActivationIntxWeightConfig(weight_scale_dtype=torch.half))": "scale_dtype",
    "QATConfig(ao.Int4WeightOnlyConfig(version=1))": "Unknown version",
    "IntxFakeQuantizer(IntxFakeQuantizeConfig(torch.int8, 'per_token'))(torch.ones(2))": "Symmetric",
    "FakeQuantizerBase.from_config(INTX)": "Unknown config type",
}


@instantiate_parametrized_tests
class TestTorchaoQATConfigs:
    @parametrize("source", REFUSED, name_fn=lambda source: "".join(filter(str.isalnum, source)))
    def test_refuses(self, ao, qat, source):
        names = {"torch": torch, "ao": ao, "INT4": int4(qat), "INTX": ao.IntxWeightOnlyConfig(), **vars(qat)}
        model = nn.Sequential(nn.Linear(32, 32), nn.Embedding(2, 32), nn.ReLU())
        with pytest.raises((AssertionError, ValueError, NotImplementedError), match=REFUSED[source]):
            ao.quantize_(model, eval(source, names), lambda module, name: name)

    def test_shorthands_set_the_fields(self, ao, qat):
        config = qat.IntxFakeQuantizeConfig(torch.int8, "per_group", group_size=4)
        assert (config.granularity, config.is_symmetric) == (ao.PerGroup(4), True)
        config.group_size, config.is_symmetric = 8, False
        assert (config.granularity, config.mapping_type) == (ao.PerGroup(8), ao.MappingType.ASYMMETRIC)
