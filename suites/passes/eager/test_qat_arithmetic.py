"""What the QAT modules compute while they train: results, gradients and running statistics."""

import copy
from collections import OrderedDict
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao import quantization as tq
from torch.ao.nn import intrinsic, qat
from torch.ao.nn.intrinsic import qat as fused_qat
from torch.func import functional_call

from qtest import instantiate_parametrized_tests, parametrize
from qtest.catalog.defects.passes.layers import freeze_bn_stats_skips_linear
from qtest.defects import known
from qtest.graph.assertions import assert_preserves_float
from qtest.graph.cases import SHAPES, layer_of_rank, randomize_norms
from qtest.suites.passes import by_hand
from qtest.suites.passes.cases import cases
from qtest.suites.passes.eager.parts import configured

pytestmark = pytest.mark.flow("eager")

close = partial(torch.testing.assert_close, rtol=1e-3, atol=1e-4)


def coarse(weight):
    """A grid so coarse that rounding to it in the wrong place, or not at all, cannot be missed."""
    return by_hand.snap(weight, 1 / 16, 0, -128, 127)


class Coarse(nn.Identity):
    def forward(self, weight):
        return coarse(weight)


COARSE = tq.QConfig(activation=nn.Identity, weight=Coarse)


def float_layer(rank, bias=True):
    if rank == 0:
        return nn.Linear(4, 6, bias)
    options = {"stride": 2, "padding": 1, "dilation": 2, "groups": 2, "padding_mode": "reflect"}
    return layer_of_rank("Conv", rank, 4, 6, 2, bias=bias, **options)()


def float_norm(rank):
    norm = randomize_norms(layer_of_rank("BatchNorm", rank or 1, 6, eps=0.3, momentum=0.4)())
    norm.num_batches_tracked += 5
    return norm


def name_of(rank, norm=False, relu=False):
    middle = "Bn" * norm + "ReLU" * relu
    return f"Conv{middle}{rank}d" if rank else f"Linear{middle}{'1d' * norm}"


def to_qat(rank, layer, norm=None, relu=False):
    """The QAT module for copies of these layers."""
    parts = [
        configured(part, COARSE) for part in copy.deepcopy([layer, norm, nn.ReLU() if relu else None]) if part
    ]
    name = name_of(rank, norm is not None, relu)
    if len(parts) == 1:
        return getattr(qat, name).from_float(parts[0])
    return getattr(fused_qat, name).from_float(configured(getattr(intrinsic, name)(*parts), COARSE))


def with_weight(layer, weight, x):
    return functional_call(layer, {"weight": weight}, (x,))


def folded_forward(layer, norm, x):
    """The weight is rounded as it will be stored, folded with the running statistics, and then unfolded."""
    gain = (norm.weight / (norm.running_var + norm.eps).sqrt()).reshape(-1, *[1] * (layer.weight.dim() - 1))
    return norm(with_weight(layer, coarse(layer.weight * gain) / gain, x))


def assert_trains_alike(module, expected_forward, parameters, rank):
    """Over three batches of different spread, so that statistics from one batch reach the next."""
    for spread in (1, 3, 0.5):
        x = torch.randn(SHAPES[rank]) * spread + 1
        actual, expected = module(x), expected_forward(x)
        close(actual, expected)
        pull = torch.randn_like(actual)
        close(
            torch.autograd.grad(actual, list(module.parameters()), pull),
            torch.autograd.grad(expected, parameters, pull),
        )


each_rank = cases("rank", linear=0, conv1d=1, conv2d=2, conv3d=3)
each_norm_module = cases(
    "rank, relu",
    linear=(0, False),
    **{f"conv{rank}d{'_relu' * relu}": (rank, relu) for rank in (1, 2, 3) for relu in (False, True)},
)
each_family = cases("rank", linear=0, conv=2)


@instantiate_parametrized_tests
class TestQuantizeEagerOps:
    @each_rank
    @parametrize("relu", [False, True])
    @parametrize("bias", [False, True])
    def test_qat_layer(self, rank, relu, bias):
        layer, last = float_layer(rank, bias), F.relu if relu else torch.clone
        module = to_qat(rank, layer, relu=relu)
        assert_trains_alike(
            module,
            lambda x: last(with_weight(layer, coarse(layer.weight), x)),
            list(layer.parameters()),
            rank,
        )
        assert_preserves_float(
            nn.Sequential(layer, nn.ReLU() if relu else nn.Identity()),
            module.to_float(),
            (torch.randn(SHAPES[rank]),),
        )

    @each_norm_module
    @parametrize("bias", [False, True])
    @parametrize("frozen", [False, True])
    def test_qat_layer_with_norm(self, rank, relu, bias, frozen):
        layer, norm, last = float_layer(rank, bias), float_norm(rank), F.relu if relu else torch.clone
        module = to_qat(rank, layer, norm, relu)
        if frozen:
            module.freeze_bn_stats()
            norm.eval()
        assert_trains_alike(
            module,
            lambda x: last(folded_forward(layer, norm, x)),
            [*layer.parameters(), *norm.parameters()],
            rank,
        )
        close(module.bn.state_dict(), norm.state_dict())
        x = torch.randn(SHAPES[rank])
        close(module.to_float()(x), last(norm.eval()(layer(x))))

    @parametrize("bias", [False, True])
    @parametrize("frozen", [False, True])
    def test_qat_slow_path(self, bias, frozen):
        """It takes the batch's statistics from unrounded weights, and never divides by the norm's gain."""
        conv, norm, x = float_layer(2, bias), float_norm(2), torch.randn(SHAPES[2]) + 1
        norm.weight.data[0] = 0
        module = to_qat(2, conv, norm)
        module._enable_slow_path_for_better_numerical_stability = True
        if frozen:
            module.freeze_bn_stats()
        unrounded = norm.train(not frozen)(conv(x))
        weight, _ = by_hand.fold(conv, norm)
        rounding_error = functional_call(conv, {"weight": coarse(weight) - weight, "bias": None}, (x,))
        variance = norm.running_var if frozen else conv(x).var((0, 2, 3), unbiased=False)
        rescale = ((norm.running_var + norm.eps) / (variance + norm.eps)).sqrt()
        close(module(x), unrounded + rounding_error * rescale[:, None, None])
        close(module.bn.state_dict(), norm.state_dict())

    @each_family
    def test_frozen_statistics_stay_frozen_in_training_mode(self, rank):
        module = to_qat(rank, float_layer(rank), float_norm(rank))
        assert [(module.training, module.bn.training) for _ in map(module.train, (False, True))] == [
            (False, False),
            (True, True),
        ]
        assert not module.freeze_bn_stats().train().bn.training
        assert module.update_bn_stats().bn.training and not module.eval().bn.training

    @parametrize("rank", [1, 2, 3])
    @parametrize("relu", [False, True])
    def test_statistics_are_frozen_through_a_model(self, rank, relu):
        model = nn.Sequential(to_qat(rank, float_layer(rank), float_norm(rank), relu), float_norm(rank))
        assert [model.apply(fused_qat.freeze_bn_stats)[0].bn.training, model[1].training] == [False, True]
        assert model.apply(fused_qat.update_bn_stats)[0].bn.training

    @cases(
        "make",
        linear=partial(fused_qat.LinearBn1d, 4, 60),
        conv=partial(fused_qat.ConvBn2d, 4, 60, 1, bias=True),
    )
    def test_new_module_with_norm(self, make):
        module = make(freeze_bn=True, qconfig=COARSE)
        assert not module.bn.training and (module.bn.eps, module.bn.momentum) == (1e-5, 0.1)
        assert 0 <= module.bn.weight.min() < 0.3 < module.bn.weight.max() < 1 and not module.bn.bias.any()
        randomize_norms(module).reset_running_stats()
        assert not module.bn.running_mean.any() and module.bn.running_var.eq(1).all()

    def test_new_conv_with_norm_draws_its_bias_by_fan_in(self):
        bias = fused_qat.ConvBn2d(4, 200, 2, bias=True, qconfig=COARSE).bias
        assert -0.25 <= bias.min() < -0.2 and 0.2 < bias.max() <= 0.25

    def test_conv_with_norm_loads_its_first_state_dict_format(self):
        source, target = (to_qat(2, float_layer(2), float_norm(2)) for _ in range(2))
        renamed = {"bn.weight": "gamma", "bn.bias": "beta"}
        state = source.state_dict()
        target.load_state_dict(
            {renamed.get(key, key.removeprefix("bn.")): value for key, value in state.items()}
        )
        torch.testing.assert_close(target.state_dict(), state)
        target.load_state_dict(dict(state))
        old = OrderedDict((renamed.get(key, key), value) for key, value in state.items())
        old._metadata = state._metadata | {"": {"version": 1}}
        target.load_state_dict(old)
        with pytest.raises(RuntimeError, match=r'Missing key.*"bn.weight"'):
            target.load_state_dict({key: value for key, value in state.items() if key != "bn.weight"})

    @cases(
        "make, inputs",
        embedding=(partial(nn.Embedding, 9, 4, padding_idx=2, scale_grad_by_freq=True), ()),
        embedding_with_max_norm=(partial(nn.Embedding, 9, 4, max_norm=1.5, norm_type=1.0), ()),
        bag=(
            partial(nn.EmbeddingBag, 9, 4, mode="max", include_last_offset=True, padding_idx=2),
            ([0, 3, 7],),
        ),
        bag_with_max_norm=(partial(nn.EmbeddingBag, 9, 4, max_norm=1.5, norm_type=1.0), ([0, 3],)),
        weighted_bag=(
            partial(nn.EmbeddingBag, 9, 4, mode="sum"),
            ([0, 3], [0.5, 2.0, -1.0, 3.0, 1.0, 1.0, 4.0]),
        ),
    )
    def test_qat_embedding(self, make, inputs):
        layer, inputs = make(), (torch.tensor([1, 2, 5, 5, 8, 0, 2]), *map(torch.tensor, inputs))
        module = getattr(qat, type(layer).__name__).from_float(
            configured(copy.deepcopy(layer), tq.default_embedding_qat_qconfig)
        )
        assert_preserves_float(copy.deepcopy(layer), copy.deepcopy(module).to_float(), inputs)
        low, high = layer.weight.detach().aminmax(dim=1, keepdim=True)
        layer.weight.data = (
            by_hand.snap(layer.weight.detach() - low, (high - low).clamp(min=1e-6) / 255) + low
        )
        actual, expected = module(*inputs), layer(*inputs)
        torch.testing.assert_close(actual, expected, atol=0.02, rtol=0)
        assert not torch.equal(actual, module.to_float()(*inputs))
        close(
            torch.autograd.grad(actual.sum(), module.weight),
            torch.autograd.grad(expected.sum(), layer.weight),
        )

    def test_linear_statistics_are_frozen_through_a_model(self):
        model = nn.Sequential(to_qat(0, float_layer(0), float_norm(0)))

        def goes_on_training():
            assert model[0].bn.training and not model[0].freeze_bn

        with known(freeze_bn_stats_skips_linear, instead=goes_on_training):
            assert not model.apply(fused_qat.freeze_bn_stats)[0].bn.training, "the statistics still move"

    @each_family
    def test_norm_can_be_drawn_anew(self, rank):
        module = to_qat(rank, float_layer(rank), float_norm(rank))
        module.reset_bn_parameters()
        assert not module.bn.bias.any() and not module.bn.running_mean.any() and module.bn.weight.max() < 1

    @each_norm_module
    def test_norm_without_statistics_cannot_be_folded(self, rank, relu):
        for statistic in ("running_mean", "running_var"):
            module = to_qat(rank, float_layer(rank), float_norm(rank), relu)
            setattr(module.bn, statistic, None)
            with pytest.raises(AssertionError, match="must not be None"):
                module.to_float()
            if relu:
                with pytest.raises(AssertionError, match="must not be None"):
                    getattr(intrinsic.quantized, name_of(rank, relu=True)).from_float(module)
