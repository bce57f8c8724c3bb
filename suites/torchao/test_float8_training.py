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
