"""Which layers float8 training takes, its configs, and its tensor in products and copies."""

import copy
import dataclasses

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from qtest import instantiate_parametrized_tests, parametrize
from qtest.reference.float_schemes import TrainingFloat8
from qtest.suites.passes.cases import cases
from qtest.suites.passes.pt2e.estimates import assert_follows
from qtest.suites.torchao.models import kinds, nested

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


@pytest.fixture
def float8():
    from torchao import float8

    return float8


def cast(x, role="INPUT", emulate=False, scale=None):
    from torchao.float8 import float8_training_tensor as tensors
    from torchao.float8.float8_utils import tensor_to_scale

    config = tensors.LinearMMConfig(*[tensors.ScaledMMConfig(emulate)] * 3)
    scale = tensor_to_scale(x, E4M3) if scale is None else scale
    return tensors.hp_tensor_and_scale_to_float8(x, scale, E4M3, config, tensors.GemmInputRole[role])


def by_axis(x, axis, role="INPUT", emulate=False):
    """With one scale for the whole tensor if ``axis`` is None."""
    from torchao.float8 import ScalingGranularity
    from torchao.float8.float8_scaling_utils import hp_tensor_to_float8_dynamic

    like = cast(x, role, emulate)
    options = {"gemm_input_role": like._gemm_input_role, "axiswise_dim": axis}
    options["scaling_granularity"] = ScalingGranularity("tensorwise" if axis is None else "axiswise")
    return hp_tensor_to_float8_dynamic(x, E4M3, like._linear_mm_config, **options)


@pytest.fixture
def kernel_calls(monkeypatch):
    """The three sizes of each float8 product, and whether it may sum fast. A GPU takes rows times columns."""
    calls, kernel = [], torch._scaled_mm

    def watched(left, right, **options):
        assert left.is_contiguous() and right.t().is_contiguous()
        calls.append(((*left.shape, right.shape[1]), options["use_fast_accum"]))
        return kernel(left, right, **options)

    monkeypatch.setattr(torch, "_scaled_mm", watched)
    return calls


@instantiate_parametrized_tests
class TestTorchaoFloat8Training:
    def test_filter_chooses_the_layers_which_keep_their_parameters(self, float8):
        model = nested()
        weight = model.block[2].weight
        float8.convert_to_float8_training(model, module_filter_fn=lambda _, name: name != "block.0")
        assert kinds(model, "first", "block.0", "block.2") == ["Float8Linear", "Linear", "Float8Linear"]
        assert model.block[2].weight is weight
        assert type(float8.convert_to_float8_training(nn.Linear(2, 2))).__name__ == "Float8Linear"

    @cases(
        "recipe, casts",
        tensorwise=("tensorwise", "i:dyn_ten_e4m3,w:dyn_ten_e4m3,go:dyn_ten_e5m2"),
        rowwise=("rowwise", "i:dyn_axs_e4m3,w:dyn_axs_e4m3,go:dyn_axs_e4m3"),
        float_weight_gradient=(
            "rowwise_with_gw_hp",
            "i:dyn_axs_e4m3,w:dyn_axs_e4m3,go:dyn_axs_e4m3,i_gw:dis_ten_e4m3,w_gi:dyn_ten_e4m3,go_gw:dis_ten_e4m3",
        ),
    )
    def test_a_layer_prints_its_casts(self, float8, recipe, casts):
        config = float8.Float8LinearConfig.from_recipe_name(recipe)
        assert f'cast_configs={casts}"' in repr(
            float8.convert_to_float8_training(nn.Linear(2, 2), config=config)
        )

    @cases(
        "recipe, taken, left",
        tensorwise=("tensorwise", [(4112, 1024), (16, 1040)], [(4096, 1024), (4120, 2048), (8192, 1032)]),
        rowwise=(
            "rowwise",
            [(2064, 2064), (1040, 4112)],
            [(4096, 2048), (1024, 8192), (2048, 4096), (4104, 8192)],
        ),
    )
    def test_automatic_filter_takes_large_aligned_layers(self, recipe, taken, left):
        from torchao.float8.float8_linear_utils import _auto_filter_for_recipe

        chooses = _auto_filter_for_recipe(recipe, ["head"])
        layers = {sizes: nn.Linear(*sizes, device="meta") for sizes in taken + left}
        assert [sizes for sizes, layer in layers.items() if chooses(layer, "body")] == taken
        assert not chooses(layers[taken[0]], "model.head") and not chooses(nn.ReLU(), "body")

    @cases(
        "make",
        unknown_recipe=lambda f: f.Float8LinearConfig.from_recipe_name("blockwise"),
        one_operand_in_float=lambda f: f.Float8LinearConfig(f.CastConfig(f.ScalingType.DISABLED)),
        two_dtypes=lambda f: f.Float8LinearConfig(
            f.CastConfig(target_dtype=E4M3), f.CastConfig(target_dtype=E5M2)
        ),
        wide_dtype=lambda f: f.CastConfig(target_dtype=torch.float16),
        integer_dtype=lambda f: f.CastConfig(target_dtype=torch.int8),
        static_rows=lambda f: f.CastConfig(f.ScalingType.DISABLED, f.ScalingGranularity.AXISWISE),
        gathered_rows=lambda f: dataclasses.replace(
            f.Float8LinearConfig.from_recipe_name("rowwise"), enable_fsdp_float8_all_gather=True
        ),
    )
    def test_refuses(self, float8, make):
        with pytest.raises(AssertionError):
            make(float8)

    def test_a_weight_that_is_ready_for_gathering_trains_alike(self, float8):
        plain, x = nn.Sequential(nn.Linear(16, 16)), torch.randn(16, 16)
        config = float8.Float8LinearConfig(enable_fsdp_float8_all_gather=True)
        ready = float8.convert_to_float8_training(copy.deepcopy(plain), config=config)
        float8.convert_to_float8_training(plain)
        for model in (plain, ready):
            model(x).square().sum().backward()
            torch.optim.SGD(model.parameters(), 0.01).step()
        assert type(ready[0].weight.data).__name__ == "WeightWithDynamicFloat8CastTensor"
        assert torch.equal(ready(x), plain(x))

    def test_only_the_gradient_is_cast(self):
        from torchao.float8.float8_scaling_utils import NoopFwToFloat8BwDynamic

        x, gradient = torch.randn(3, 4, requires_grad=True), torch.randn(3, 4)
        y = NoopFwToFloat8BwDynamic.apply(x, None, E5M2)
        assert torch.equal(y, x)
        assert_follows(
            torch.autograd.grad(y, x, gradient)[0].to_original_precision(),
            TrainingFloat8("float8_e5m2"),
            gradient,
        )

    @parametrize("emulate", [False, True])
    def test_products(self, emulate):
        x, weight, bias = (
            cast(torch.randn(16, 32), "INPUT", emulate),
            cast(torch.randn(32, 16), "WEIGHT", emulate),
            torch.randn(16),
        )
        expected = x.to_original_precision() @ weight.to_original_precision()
        assert_close(torch.addmm(bias, x, weight), expected + bias)
        assert_close(torch.inference_mode()(torch.ops.aten.matmul)(x, weight), expected)
        with pytest.raises(AssertionError, match="unexpected a_role"):
            torch.mm(weight, x)

    def test_writes_need_the_same_scale(self):
        source, target = (cast(torch.randn(4, 2), scale=torch.tensor(16.0)) for _ in range(2))
        values, kept = source.to_original_precision(), target.to_original_precision()
        target[torch.tensor([2, 3])] = source[:2]
        assert torch.equal(target.to_original_precision(), torch.cat([kept[:2], values[:2]]))
        assert torch.equal(target.copy_(source).to_original_precision(), values)
        assert torch.equal(torch.empty(4, 2).copy_(source), values)
        with pytest.raises(AssertionError, match="same scale"):
            target.copy_(cast(values))

    def test_values_beyond_a_given_scale_saturate_and_are_counted(self):
        from torchao.float8.float8_utils import fp8_tensor_statistics

        tensor = cast(torch.tensor([1e-6, 1, -1000, 500]), scale=torch.tensor(1.0))
        assert tensor.to_original_precision().tolist() == [0, 1, -448, 448]
        assert fp8_tensor_statistics(tensor, E4M3) == (1, 2)
        assert tensor.to(torch.bfloat16).dtype is torch.bfloat16

    def test_gradients_pass_through_both_casts(self):
        x, gradient = torch.randn(2, 3, requires_grad=True), torch.randn(2, 3)
        assert torch.equal(torch.autograd.grad(cast(x).to_original_precision(), x, gradient)[0], gradient)

    def test_without_casts_a_layer_is_a_float_one(self, float8):
        off = [float8.CastConfig(float8.ScalingType.DISABLED) for _ in range(3)]
        config = float8.Float8LinearConfig(off[0], None, off[1], None, off[2])
        layer, x = nn.Linear(4, 3), torch.randn(2, 4, requires_grad=True)
        converted = float8.convert_to_float8_training(layer, config=config)
        results = [
            (y := each(x), *torch.autograd.grad(y.square().sum(), (x, layer.weight)))
            for each in (layer, converted)
        ]
        assert_close(*results)
        assert converted.scaling_type_input is converted.scaling_type_weight is float8.ScalingType.DISABLED
        assert converted.scaling_type_grad_output is float8.ScalingType.DISABLED

    @parametrize("emulate", [False, True])
    @cases("axes", rows_by_tensor=(-1, None), tensor_by_columns=(None, 0), rows_by_columns=(-1, 0))
    def test_products_of_mixed_scales(self, axes, emulate):
        """The kernel gives bfloat16 for scales by row."""
        x, weight = (
            by_axis(torch.randn(4, 16), axes[0], "INPUT", emulate),
            by_axis(torch.randn(16, 8), axes[1], "WEIGHT", emulate),
        )
        got, expected = x @ weight, x.to_original_precision() @ weight.to_original_precision()
        assert_close(got, expected, rtol=2**-7, atol=1e-4)

    @parametrize("axis", [0, -1])
    def test_scales_by_axis_follow_views_and_transposes(self, axis):
        tensor = by_axis(torch.randn(4, 1, 6), axis)
        matrix, values = tensor.view(4, 6), tensor.to_original_precision().view(4, 6)
        assert torch.equal(matrix.to_original_precision(), values) and matrix._axiswise_dim == axis
        assert (
            torch.equal(matrix.t().to_original_precision(), values.t())
            and matrix.t()._axiswise_dim == -1 - axis
        )
        assert tensor.view(4, 1, 6)._axiswise_dim == axis
        with pytest.raises(AssertionError, match="axiswise scaling"):
            tensor.view(24)

    def test_what_needs_one_scale_refuses_scales_by_axis(self):
        rows, collectives = by_axis(torch.randn(4, 6), -1), torch.ops._c10d_functional
        for operation in (
            lambda t: t[:2],
            lambda t: t.split(2),
            lambda t: torch.cat([t, t]),
            lambda t: t.sum(0),
            lambda t: t.is_same_size(t),
            lambda t: t.index_put_((torch.tensor([0]),), t),
            lambda t: t.copy_(t),
            lambda t: torch.ones(4, 6).copy_(t),
            lambda t: collectives.all_gather_into_tensor(t, 1, "group"),
            collectives.wait_tensor,
            collectives._wrap_tensor_autograd,
        ):
            with pytest.raises(AssertionError, match="axiswise scaling is not supported"):
                operation(rows)

    @parametrize("padded", [False, True])
    def test_the_kernel_gets_the_layouts_and_options_that_a_gpu_needs(self, float8, kernel_calls, padded):
        model = float8.convert_to_float8_training(
            nn.Linear(17, 5), config=float8.Float8LinearConfig(pad_inner_dim=padded)
        )
        model(torch.randn(3, 17, requires_grad=True)).sum().backward()
        inner = (32, 16, 16) if padded else (17, 5, 3)
        assert kernel_calls == [
            ((3, inner[0], 5), True),
            ((3, inner[1], 17), False),
            ((5, inner[2], 17), False),
        ]
        assert not any(each.fp8_output for each in model.linear_mm_config)

    @parametrize("padded", [False, True])
    def test_the_kernel_of_inference_gets_them_too(self, ao, kernel_calls, padded):
        options = ao.quant_api.QuantizeTensorToFloat8Kwargs(granularity=ao.PerTensor())
        weight = ao.Float8Tensor.from_hp(
            torch.randn(17, 5),
            granularity=ao.PerTensor(),
            mm_config=ao.Float8MMConfig(use_fast_accum=padded, pad_inner_dim=padded),
            kernel_preference=ao.quant_api.KernelPreference.TORCH,
            act_quant_kwargs=options,
        )
        x = torch.randn(3, 17)
        rounded = ao.Float8Tensor.from_hp(x, granularity=ao.PerTensor()).dequantize()
        assert_close(torch.mm(x, weight), rounded @ weight.dequantize())
        assert kernel_calls == [((3, 32 if padded else 17, 5), padded)]

    @parametrize("dtype", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"], name_fn=str)
    def test_the_peak_becomes_the_largest_number(self, dtype):
        from torchao.float8 import float8_utils as utils

        dtype, x = getattr(torch, f"float8_{dtype}"), torch.tensor([-5.0, 4])
        most = torch.finfo(dtype).max
        assert utils.tensor_to_scale(x, dtype) == utils.amax_to_scale(x.abs().max(), dtype) == most / 5
        assert utils.to_fp8_saturated(x * most, dtype).tolist() == [-most, most]
        assert utils.compute_error(torch.tensor([30.0, 40]), torch.tensor([30.0, 39.5])) == pytest.approx(40)

    def test_padding_and_layouts(self):
        from torchao.float8.float8_utils import is_row_major, pad_tensor_for_matmul

        x = torch.ones(16, 17)
        assert [pad_tensor_for_matmul(x[1:], dims).shape for dims in (0, 1, (0, 1))] == [
            (16, 17),
            (15, 32),
            (16, 32),
        ]
        assert (
            torch.equal(pad_tensor_for_matmul(x, (0, 1))[:, :17], x)
            and pad_tensor_for_matmul(x, (0, 1)).shape[0] == 16
        )
        assert [is_row_major(each) for each in [(2, 1), (1, 1), (1, 2), (4, 2)]] == [
            True,
            False,
            False,
            False,
        ]

    @cases(
        "shape, block, expected",
        tensor=((4, 8), (4, 8), "tensorwise"),
        any_size=((4, 8), (-1, -1), "tensorwise"),
        rows=((2, 4, 8), (1, 1, 8), "rowwise"),
        groups=((4, 256), (1, 128), "1_128"),
        groups_of_a_batch=((2, 4, 256), (1, 1, 128), "1_128"),
        tiles=((256, 256), (128, 128), "128_128"),
        other_tiles=((256, 256), (128, 64), ""),
        flat_tiles=((256, 256), (2, 128), ""),
    )
    def test_kinds_of_blocks(self, shape, block, expected):
        from torchao.float8 import inference

        tensor = torch.empty(shape)
        tensor.block_size = block
        kinds = ("tensorwise", "rowwise", "1_128", "128_128")
        assert "".join(kind for kind in kinds if getattr(inference, f"_is_{kind}_scaled")(tensor)) == expected

    def test_a_scale_is_sliced_with_its_data(self):
        from torchao.float8.inference import _slice_scale_for_dimension as sliced

        scale = torch.arange(8).view(2, 4)
        assert sliced(scale, (2, 4), 1, 1, 4, 2).tolist() == [[1, 3], [5, 7]]
        for start, end, columns in [(None, 5, [0, 1]), (4, None, [1, 2, 3]), (8, 12, [2])]:
            assert sliced(scale, (2, 16), 1, start, end, 1)[0].tolist() == columns
        with pytest.raises(NotImplementedError, match="step > 1"):
            sliced(scale, (2, 16), 1, 0, 8, 2)
