"""Cross-layer equalization rescales neighbouring layers until each shared channel has one range."""

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.ao.nn import intrinsic
from torch.ao.quantization import _equalize

from qtest import instantiate_parametrized_tests
from qtest.catalog.defects.passes.corrections import equalize_constant_channel
from qtest.defects import known
from qtest.graph.assertions import assert_preserves_float
from qtest.reference.observers import by_channel
from qtest.suites.passes.cases import cases

pytestmark = pytest.mark.flow("eager")


def lopsided(*layers):
    """The layers in sequence, with output channels whose ranges differ a hundredfold."""
    model = nn.Sequential(*layers).eval()
    for weight in weights(model):
        weight.movedim(0, -1).mul_(torch.logspace(-1, 1, len(weight)))
    return model


def weights(model):
    return [module.weight.data for module in model.modules() if hasattr(module, "weight")]


def spans(weight, axis):
    return np.ptp(by_channel(weight, axis), axis=1)


def chain_of_three():
    return lopsided(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 5), nn.ReLU(), nn.Linear(5, 3))


@instantiate_parametrized_tests
class TestEqualizeEager:
    @cases(
        "make, shape",
        linear=(lambda: (nn.Linear(4, 6), nn.Linear(6, 3)), (5, 4)),
        without_bias=(lambda: (nn.Linear(4, 6, bias=False), nn.Linear(6, 3)), (5, 4)),
        conv1d=(lambda: (nn.Conv1d(4, 6, 2), nn.Conv1d(6, 3, 3)), (2, 4, 7)),
        conv2d=(lambda: (nn.Conv2d(4, 6, 2, groups=2), nn.Conv2d(6, 3, (3, 1), padding=1)), (2, 4, 5, 5)),
        fused=(
            lambda: [intrinsic.LinearReLU(nn.Linear(*size), nn.ReLU()) for size in [(4, 6), (6, 9)]],
            (5, 4),
        ),
        fused_conv1d=(
            lambda: (intrinsic.ConvReLU1d(nn.Conv1d(4, 6, 2), nn.ReLU()), nn.Conv1d(6, 3, 1)),
            (2, 4, 5),
        ),
        fused_without_bias=(
            lambda: (intrinsic.ConvReLU2d(nn.Conv2d(4, 6, 2, bias=False), nn.ReLU()), nn.Conv2d(6, 3, 1)),
            (2, 4, 5, 5),
        ),
    )
    def test_pair_meets_at_the_geometric_mean(self, make, shape):
        original = lopsided(*make())
        model = copy.deepcopy(original)
        _equalize.cross_layer_equalization(*model)
        first, second = weights(original)
        expected = np.sqrt(spans(first, 0) * spans(second, 1))
        for axis, weight in enumerate(weights(model)):
            assert_allclose(spans(weight, axis), expected, rtol=1e-4)
        assert_preserves_float(original, model, (torch.randn(shape),))

    @cases(
        "groups",
        pairs=lambda model: [["0", "2"], ["2", "4"]],
        one_group=lambda model: [["0", "2", "4"]],
        modules=lambda model: [[model[0], "2", model[4]]],
    )
    def test_chain_converges(self, groups):
        original = chain_of_three()
        before = copy.deepcopy(original.state_dict())
        model = _equalize.equalize(original, groups(original), inplace=False)
        first, second, third = weights(model)
        assert_allclose(spans(first, 0), spans(second, 1), rtol=1e-3)
        assert_allclose(spans(second, 0), spans(third, 1), rtol=1e-3)
        assert_preserves_float(original, model, (torch.randn(5, 4),))
        torch.testing.assert_close(original.state_dict(), before)

    def test_a_loose_threshold_stops_after_one_round_in_place(self):
        model = chain_of_three()
        expected = copy.deepcopy(model)
        _equalize.cross_layer_equalization(expected[0], expected[2])
        _equalize.cross_layer_equalization(expected[2], expected[4])
        assert _equalize.equalize(model, [["0", "2", "4"]], threshold=1e9) is model
        torch.testing.assert_close(model.state_dict(), expected.state_dict())

    def test_convergence_sums_the_norms_of_the_changes(self):
        def layers(*rows):
            made = {index: nn.Linear(2, 1) for index in range(len(rows))}
            for layer, row in zip(made.values(), rows, strict=True):
                layer.weight.data = torch.tensor([row])
            return made

        now, before = layers([4.0, 6.0], [1.0, 3.0]), layers([1.0, 2.0], [1.0, 1.0])
        assert [_equalize.converged(now, before, threshold) for threshold in (7, 7.01)] == [False, True]
        assert not _equalize.converged(now, {**now, 1: None})

    def test_extremes_over_several_axes(self):
        x = torch.randn(2, 3, 4, 5)
        assert torch.equal(_equalize.max_over_ndim(x, [0, 2]), x.amax((0, 2)))
        assert torch.equal(_equalize.min_over_ndim(x, [1, 3], keepdim=True), x.amin((1, 3), keepdim=True))
        assert_allclose(_equalize.channel_range(x), spans(x, 0), rtol=1e-6)

    @cases("layer", outgoing=0, incoming=1)
    def test_pruned_channel(self, layer):
        original = lopsided(nn.Linear(4, 6), nn.Linear(6, 3))
        weights(original)[layer].select(layer, 2).zero_()
        model = copy.deepcopy(original)
        _equalize.cross_layer_equalization(*model)
        x, others = torch.randn(5, 4), [0, 1, 3, 4, 5]

        def only_that_channel_is_nan():
            assert model[0](x)[:, 2].isnan().all()
            parts = (m[0](x)[:, others] @ m[1].weight[:, others].T + m[1].bias for m in (model, original))
            torch.testing.assert_close(*parts, atol=1e-4, rtol=1e-4)

        with known(equalize_constant_channel, when=layer == 0, instead=only_that_channel_is_nan):
            assert_preserves_float(original, model, (x,))

    @cases(
        "groups, error, message",
        single=([["0"]], ValueError, "Group must have at least two modules"),
        index=([[0, 2]], TypeError, r"item must be a nn\.Module or a string"),
        stranger=([["0", nn.ReLU()]], ValueError, "module is not in the model"),
        first_type=([["1", "2"]], ValueError, "module type not supported"),
        second_type=([["0", "1"]], ValueError, "module type not supported"),
        widths=([["0", "4"]], TypeError, "Number of output channels of first arg do not match"),
        unknown_name=([["0", "9"]], KeyError, "9"),
    )
    def test_refuses(self, groups, error, message):
        with pytest.raises(error, match=message):
            _equalize.equalize(chain_of_three(), groups)

    def test_convergence_refuses_different_modules(self):
        with pytest.raises(ValueError, match="must have the same set of names"):
            _equalize.converged({"a": None}, {"b": None})
