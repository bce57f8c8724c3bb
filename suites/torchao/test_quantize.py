"""Which layers ``quantize_`` takes, what it leaves alone, and what it refuses."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from qtest import instantiate_parametrized_tests, parametrize
from qtest.catalog.defects.torchao import workflows as defects
from qtest.defects import known
from qtest.reference.integer_schemes import Affine, integer_range
from qtest.suites.passes.cases import cases
from qtest.suites.passes.pt2e.estimates import assert_follows
from qtest.suites.torchao.models import kinds, nested, quantized, subclasses

INT8, INTX, FLOAT8 = "Int8Tensor", "IntxUnpackedToInt8Tensor", "Float8Tensor"
LINEARS = ("first.weight", "block.0.weight", "block.2.weight")


@pytest.fixture
def configs(ao):
    return {
        INT8: ao.Int8WeightOnlyConfig(),
        INTX: ao.IntxWeightOnlyConfig(),
        FLOAT8: ao.Float8WeightOnlyConfig(),
    }


def dequantized(model):
    """The float model with the values that the quantized one holds."""
    result = copy.deepcopy(model)
    for name in subclasses(model):
        owner, _, attribute = name.rpartition(".")
        setattr(result.get_submodule(owner), attribute, nn.Parameter(model.get_parameter(name).dequantize()))
    return result


@instantiate_parametrized_tests
class TestTorchaoChoiceOfLayers:
    @parametrize("kind", [INT8, INTX, FLOAT8], name_fn=str)
    def test_default_takes_every_linear_layer_and_freezes_it(self, ao, configs, kind):
        result, tokens = quantized(ao, nested(), configs[kind]), torch.arange(8)
        assert subclasses(result) == dict.fromkeys(LINEARS, kind)
        assert [name for name, each in result.named_parameters() if not each.requires_grad] == list(LINEARS)
        assert_close(result(tokens), dequantized(result)(tokens))
        assert "in_features=32, out_features=32, bias=True, weight=" in repr(result.first)

    def test_filter_sees_each_module_with_its_name(self, ao, configs):
        seen = []
        result = quantized(
            ao, nested(), configs[INT8], filter_fn=lambda _, name: seen.append(name) or name == "block.2"
        )
        assert seen == ["", "table", "first", "block", "block.0", "block.1", "block.2"]
        assert subclasses(result) == {"block.2.weight": INT8}

    def test_attention_keeps_the_projection_that_it_never_calls(self, ao, configs):
        assert subclasses(quantized(ao, nn.MultiheadAttention(8, 2), configs[INT8])) == {}

    @parametrize("kind", [INT8, INTX], name_fn=str)
    def test_embedding_keeps_its_padding_row(self, ao, configs, kind):
        table = quantized(ao, nested().table, configs[kind], filter_fn=lambda *_: True)
        assert torch.equal(table(torch.arange(8)), table.weight.dequantize())
        assert not table(torch.tensor(0)).any()

    def test_intx_takes_a_convolution_by_groups_of_channels(self, ao):
        conv, x = nn.Conv2d(4, 3, 2, padding=1), torch.randn(2, 4, 3, 3)
        for granularity, group in [(ao.PerAxis(0), 4), (ao.PerGroup(2), 2)]:
            result = quantized(
                ao, conv, ao.IntxWeightOnlyConfig(granularity=granularity), filter_fn=lambda *_: True
            )
            peaks = conv.weight.unflatten(1, (-1, group)).abs().amax(2)
            assert_close(result.weight.scale, peaks / 127.5)
            assert_close(result(x), F.conv2d(x, result.weight.dequantize(), conv.bias, padding=1))

    @cases(
        "mapping, expected",
        module=({"block.0": INT8}, {"block.0.weight": INT8}),
        parameter=({"table.weight": INTX}, {"table.weight": INTX}),
        module_pattern=({r"re:block\.\d*[02]": FLOAT8}, dict.fromkeys(LINEARS[1:], FLOAT8)),
        parameter_pattern=({r"re:.*\.[02]\.weight": INT8}, dict.fromkeys(LINEARS[1:], INT8)),
        pattern_matches_whole_names=({"re:firs": INT8, r"re:block\.0\.w": INT8}, {}),
        first_module_pattern_wins=({"re:f...t": INT8, "re:fi..t": INTX}, {"first.weight": INT8}),
        first_parameter_pattern_wins=({"re:f.*weight": INT8, "re:fi.*weight": INTX}, {"first.weight": INT8}),
        name_beats_pattern=({"re:fi..t": INT8, "first": INTX}, {"first.weight": INTX}),
        parameter_beats_module=({"first": INT8, "first.weight": INTX}, {"first.weight": INTX}),
        parameter_pattern_beats_module_pattern=(
            {"re:fi..t": INT8, "re:f.*weight": INTX},
            {"first.weight": INTX},
        ),
        default=({"_default": INT8, "first": INTX}, {**dict.fromkeys(LINEARS, INT8), "first.weight": INTX}),
        none_for_a_module=({"_default": INT8, "first": None}, dict.fromkeys(LINEARS[1:], INT8)),
        none_for_a_pattern=({"_default": INT8, r"re:block\.\d": None}, {"first.weight": INT8}),
        none_for_a_parameter=(
            {r"re:.*[t02]\.weight": INT8, "first.weight": None},
            dict.fromkeys(LINEARS[1:], INT8),
        ),
        none_for_a_parameter_pattern=({"_default": INT8, "re:block.*weight": None}, {"first.weight": INT8}),
        none_for_two_parameters=({"first.weight": None, "first.bias": None}, {}),
    )
    def test_by_name(self, ao, configs, mapping, expected):
        config = ao.FqnToConfig({name: configs.get(kind) for name, kind in mapping.items()})
        with (
            known(defects.fqn_config_skips_two_parameters, when="first.bias" in mapping),
            known(defects.fqn_config_applies_every_pattern, when="re:fi.*weight" in mapping),
        ):
            assert subclasses(quantized(ao, nested(), config, filter_fn=None)) == expected

    @cases(
        "config",
        int8=lambda ao: ao.Int8WeightOnlyConfig(),
        int8_dynamic=lambda ao: ao.Int8DynamicActivationInt8WeightConfig(),
        int8_static=lambda ao: ao.Int8StaticActivationInt8WeightConfig(torch.ones(1, 1)),
        intx=lambda ao: ao.IntxWeightOnlyConfig(),
        intx_dynamic=lambda ao: ao.Int8DynamicActivationIntxWeightConfig(),
        float8=lambda ao: ao.Float8WeightOnlyConfig(),
        float8_dynamic=lambda ao: ao.Float8DynamicActivationFloat8WeightConfig(),
    )
    def test_a_parameter_of_the_top_module_with_any_name(self, ao, monkeypatch, config):
        monkeypatch.setattr(ao.quant_api, "_check_hardware_support", lambda granularities: None)
        layer = nn.Linear(32, 4)
        layer.experts = nn.Parameter(torch.randn(16, 32))
        result = quantized(ao, layer, ao.FqnToConfig({"experts": config(ao)}), filter_fn=None)
        assert list(subclasses(result)) == ["experts"] and not result.experts.requires_grad
        assert_close(result.experts.dequantize(), layer.experts, atol=0.05, rtol=0.07)
        assert not result.experts.detach().requires_grad and "qdata=" in repr(result.experts)
        assert torch.equal(result.bias, layer.bias) and ", experts=" in repr(result)

    def test_by_name_replaces_modules_and_moves_them(self, ao, configs):
        training = ao.qat.QATConfig(configs[INTX])
        config = ao.FqnToConfig(module_fqn_to_config={"block.2": training, "first": training})
        result = quantized(ao, nested(), config, filter_fn=None, device="meta")
        assert kinds(result, "first", "block.0", "block.2") == [
            "FakeQuantizedLinear",
            "Linear",
            "FakeQuantizedLinear",
        ]
        assert result.first.weight.is_meta and not result.block[0].weight.is_meta
        assert config.fqn_to_config == config.module_fqn_to_config and "'block.2':" in str(config)

    def test_device_moves_every_module(self, ao, configs):
        result = quantized(ao, nested(), configs[INTX], device="meta")
        assert all(each.is_meta for each in result.parameters()) and result.first.weight.qdata.is_meta

    def test_a_layer_of_two_parents(self, ao, configs):
        layer = nn.Linear(8, 8)
        with known(defects.quantize_visits_shared_module_twice):
            result = quantized(ao, nn.Sequential(layer, nn.Sequential(layer)), configs[INT8])
        assert subclasses(result) == {"0.weight": INT8, "1.0.weight": INT8}

    def test_a_layer_with_two_names_is_replaced_under_both(self, ao, configs):
        layer = nn.Linear(8, 8)
        found = kinds(quantized(ao, nn.Sequential(layer, layer), ao.qat.QATConfig(configs[INTX])), "0", "1")

        def second_stays():
            assert found == ["FakeQuantizedLinear", "Linear"]

        with known(defects.module_swap_misses_second_name, instead=second_stays):
            assert found == ["FakeQuantizedLinear"] * 2

    def test_a_tied_embedding_keeps_its_float_weight(self, ao, configs):
        model = nn.Sequential(nn.Embedding(8, 4), nn.Linear(4, 8))
        model[1].weight = model[0].weight
        result = quantized(ao, model, configs[INT8])
        assert subclasses(result) == {"1.weight": INT8} and torch.equal(result[0].weight, model[0].weight)

    def test_a_trained_float8_layer_becomes_a_plain_one(self, ao, configs):
        from torchao.float8 import convert_to_float8_training

        model = nested()
        result = quantized(ao, convert_to_float8_training(copy.deepcopy(model)), configs[FLOAT8])
        assert kinds(result, "first") == ["Linear"]
        assert torch.equal(result(torch.arange(8)), quantized(ao, model, configs[FLOAT8])(torch.arange(8)))

    @cases("shape", inputs=(24, 16), outputs=(16, 24))
    def test_a_layer_that_the_kernel_cannot_take_stays_in_float(self, ao, monkeypatch, shape):
        monkeypatch.setattr(ao.quant_api, "_check_hardware_support", lambda granularities: None)
        for config in (ao.Float8DynamicActivationFloat8WeightConfig(), ao.Int4WeightOnlyConfig(32)):
            assert subclasses(quantized(ao, nn.Linear(*shape), config)) == {}

    def test_a_layer_that_trained_in_float8_is_served_as_a_plain_one(self, ao, monkeypatch):
        from torchao.float8 import convert_to_float8_training

        monkeypatch.setattr(ao.quant_api, "_check_hardware_support", lambda granularities: None)
        for config in (ao.Float8DynamicActivationFloat8WeightConfig(), ao.Float8WeightOnlyConfig()):
            model = nn.Sequential(nn.Linear(32, 16))
            expected = quantized(ao, model, config)[0]
            result = quantized(ao, convert_to_float8_training(model), config)[0]
            assert type(result) is nn.Linear and torch.equal(result.bias, expected.bias)
            assert torch.equal(result.weight.dequantize(), expected.weight.dequantize())

    def test_dynamic_float8_takes_convolutions_and_experts_of_whole_vectors(self, ao, monkeypatch):
        monkeypatch.setattr(ao.quant_api, "_check_hardware_support", lambda granularities: None)
        model = nn.Sequential(
            nn.Conv2d(16, 32, 1), nn.Conv3d(16, 16, 1), nn.Conv2d(8, 16, 1), nn.Conv2d(16, 8, 1)
        )
        model.experts = nn.Identity()
        model.experts.weight = nn.Parameter(torch.randn(3, 16, 32))
        config = ao.Float8DynamicActivationFloat8WeightConfig()
        result = quantized(ao, model, config, filter_fn=lambda _, name: name)
        assert subclasses(result) == {f"{name}.weight": FLOAT8 for name in ("0", "1", "experts")}

    @parametrize("bits", range(1, 9))
    def test_intx_has_every_width(self, ao, bits):
        layer, dtype, mapping = nn.Linear(32, 2), getattr(torch, f"int{bits}"), ao.MappingType.ASYMMETRIC
        for kind in (ao.IntxWeightOnlyConfig, ao.Int8DynamicActivationIntxWeightConfig):
            weight = quantized(ao, layer, kind(dtype, ao.PerAxis(0), mapping)).weight
            assert_follows(
                weight.dequantize(), Affine(*integer_range(f"int{bits}"), mapping="ASYMMETRIC"), layer.weight
            )

    def test_a_weight_from_any_constructor(self, ao):
        inserter, layer = ao.quant_api._get_linear_subclass_inserter, nn.Linear(2, 3)
        before = layer.weight.detach()
        inserter(lambda weight, bias: weight + bias[:, None], allow_requires_grad=True, propagate_bias=True)(
            layer
        )
        assert layer.weight.requires_grad and torch.equal(layer.weight, before + layer.bias[:, None])
        assert not inserter(torch.neg)(layer).weight.requires_grad
        assert "in_features=2, out_features=3, weight=Tensor" in repr(layer)

    @cases("options", plain={}, without_bias={"bias": False}, strided={"stride": 2}, padded={"padding": 1})
    def test_1x1_convolutions_become_linear(self, ao, options):
        model, x = nn.Sequential(nn.Conv2d(2, 3, 3), nn.Conv2d(3, 5, 1, **options)), torch.randn(2, 2, 6, 8)
        expected, plain = model(x), F.conv2d(model[0](x), model[1].weight, model[1].bias)
        ao.swap_conv2d_1x1_to_linear(model)
        assert kinds(model, "0", "1.mod") == ["Conv2d", "Linear"]
        moves = "stride" in options or "padding" in options
        with known(
            defects.conv_1x1_swap_drops_stride, when=moves, instead=lambda: assert_close(model(x), plain)
        ):
            assert_close(model(x), expected)

    def test_size_counts_what_is_stored(self, ao, configs):
        from torchao.utils import get_model_size_in_bytes

        result = quantized(ao, nn.Sequential(nn.Embedding(2, 3), nn.Linear(32, 4)), configs[INT8])
        layer = 32 * 4 + 4 * (4 + 1 + 4)
        assert [get_model_size_in_bytes(result, without) for without in (False, True)] == [layer + 24, layer]

    def test_unwrapped_model_has_plain_parameters(self, ao, configs):
        from torchao.utils import unwrap_tensor_subclass

        result = quantized(ao, nested(), configs[INTX])
        expected = result(torch.arange(8))
        assert subclasses(unwrap_tensor_subclass(result)) == {}
        assert torch.equal(result(torch.arange(8)), expected)

    @parametrize("wanted", [True, False])
    def test_inductor_is_tuned_on_request(self, ao, monkeypatch, wanted):
        from torch._inductor import config

        monkeypatch.setattr(ao.quant_api, "_check_hardware_support", lambda granularities: None)
        static = {"act_quant_scale": torch.ones(1, 1)}
        for name in (
            "Int8WeightOnly",
            "Int8DynamicActivationInt8Weight",
            "Int8StaticActivationInt8Weight",
            "Float8WeightOnly",
            "Float8DynamicActivationFloat8Weight",
            "Int4WeightOnly",
        ):
            config.coordinate_descent_tuning = config.coordinate_descent_check_all_directions = False
            config.fx_graph_cache = config.force_fuse_int_mm_with_mul = config.triton.unique_kernel_names = (
                False
            )
            options = {
                **(static if "Static" in name else {}),
                **({} if wanted else {"set_inductor_config": False}),
            }
            ao.quantize_(nn.Linear(2, 2), getattr(ao, f"{name}Config")(**options))
            assert (
                config.coordinate_descent_tuning is config.coordinate_descent_check_all_directions is wanted
            )
            assert config.fx_graph_cache is config.force_fuse_int_mm_with_mul is wanted
            assert config.triton.unique_kernel_names is wanted


REFUSED = {
    "Int8WeightOnlyConfig(version=1)": "version 1 of Int8WeightOnlyConfig",
    "Int8WeightOnlyConfig(group_size=8)": "group_size",
    "Int8WeightOnlyConfig(granularity=PerAxis(0))": "granularity",
    "Int8WeightOnlyConfig(granularity=PerGroup(5))": "divisible",
    "Int8DynamicActivationInt8WeightConfig(version=1)": "version 1",
    "Int8DynamicActivationInt8WeightConfig(granularity=PerGroup(8))": "activation granularity",
    "Int8DynamicActivationInt8WeightConfig(granularity=PerRow(0))": r"Only PerRow\(dim=-1\)",
    "Int8DynamicActivationInt8WeightConfig(granularity=[PerRow(), PerGroup(8)])": "weight granularity",
    "Int8DynamicActivationInt8WeightConfig(granularity=[PerRow()])": "exactly 2",
    "Int8DynamicActivationInt8WeightConfig(granularity='row')": "Invalid granularity type",
    "Int8DynamicActivationInt8WeightConfig(MappingType.SYMMETRIC_NO_CLIPPING_ERR)": "MappingType",
    "Int8StaticActivationInt8WeightConfig(granularity=PerGroup(8))": "activation granularity",
    "IntxWeightOnlyConfig(torch.uint4)": "weight_dtype",
    "IntxWeightOnlyConfig(granularity=PerAxis(1))": "axis",
    "IntxWeightOnlyConfig(granularity=PerTensor())": "granularity",
    "IntxWeightOnlyConfig(intx_packing_format='opaque_torchao_auto')": "Unsupported packing format",
    "IntxWeightOnlyConfig(intx_choose_qparams_algorithm='best')": "Unsupported IntxChooseQParamsAlgorithm",
    "Int8DynamicActivationIntxWeightConfig(torch.uint4)": "weight_dtype",
    "Int8DynamicActivationIntxWeightConfig(weight_granularity=PerAxis(1))": "axis",
    "Int8DynamicActivationIntxWeightConfig(intx_packing_format='zip')": "packing format",
    "Int4WeightOnlyConfig(int4_tile_packed_ntile=4)": "ntile",
    "Int4WeightOnlyConfig(32, int4_packing_format='zip')": "Unsupported int4 packing format",
    "Int4WeightOnlyConfig(32, int4_choose_qparams_algorithm='hqq')": "HQQ",
    "Float8WeightOnlyConfig(granularity=PerAxis(0))": "granularity",
    "Float8DynamicActivationFloat8WeightConfig(granularity=[PerRow(), PerTensor()])": "Unsupported",
    "Float8DynamicActivationFloat8WeightConfig(granularity=PerGroup(8))": "Invalid granularity",
    "Float8DynamicActivationFloat8WeightConfig(granularity=[PerTensor(), PerRow()])": "Unsupported",
    "Float8DynamicActivationFloat8WeightConfig(granularity=[PerBlock([1, 128]), PerRow()])": "Unsupported",
    "Int8DynamicActivationIntxWeightConfig(act_mapping_type=MappingType.SYMMETRIC)": "",
    "IntxWeightOnlyConfig(version=1)": "",
    "Float8DynamicActivationInt4WeightConfig('zip')": "int4_packing_format|preshuffled",
    "FqnToConfig({'a': None}, {'b': None})": "both specified",
    "FqnToConfig({'weight': qat.QATConfig(step='convert')})": "does not yet support parameter",
    "FqnToConfig({'re:w.*': qat.QATConfig(step='convert')})": "does not yet support parameter",
}


@instantiate_parametrized_tests
class TestTorchaoRefusals:
    @parametrize("source", REFUSED, name_fn=lambda source: "".join(filter(str.isalnum, source)))
    def test_config(self, ao, source):
        with pytest.raises((AssertionError, ValueError, NotImplementedError), match=REFUSED[source] or None):
            ao.quantize_(nn.Linear(32, 16), eval(source, {"torch": torch, **vars(ao)}), None)

    @pytest.mark.skipif(torch.accelerator.is_available(), reason="there is a GPU")
    def test_dynamic_float8_on_a_cpu(self, ao):
        for granularity in (ao.PerTensor(), ao.PerRow(), [ao.PerBlock([1, 128]), ao.PerBlock([128, 128])]):
            config = ao.Float8DynamicActivationFloat8WeightConfig(granularity=granularity)
            assert config.mm_config.use_fast_accum is not isinstance(granularity, list)
            with pytest.raises(AssertionError, match="requires CUDA"):
                ao.quantize_(nn.Linear(128, 128).bfloat16(), config)

    def test_names_and_a_filter_together(self, ao):
        with pytest.raises(ValueError, match="Custom filter_fn and FqnToConfig"):
            ao.quantize_(nested(), ao.FqnToConfig({"first": None}))
