"""Reference modules made from float ones: they keep a float weight, and round it at each call."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.ao.nn.quantized import reference
from torch.ao.quantization.fx._decomposed import quantized_decomposed_lib  # noqa: F401

from qtest import instantiate_parametrized_tests, parametrize
from qtest.catalog.defects.passes.layers import reference_conv_transpose_output_size
from qtest.defects import known
from qtest.graph.assertions import assert_preserves_float
from qtest.graph.cases import SHAPES, layer_of_rank
from qtest.graph.interception import intercepting, operator_of
from qtest.suites.passes import by_hand
from qtest.suites.passes.cases import cases
from qtest.suites.passes.inputs import rows

pytestmark = pytest.mark.flow("eager")

STEP = 1 / 16
INDICES = torch.tensor([1, 2, 5, 5, 8, 0, 2])


def per_tensor(dtype=torch.qint8, zero_point=3, **more):
    return {
        "qscheme": torch.per_tensor_affine,
        "dtype": dtype,
        "scale": STEP,
        "zero_point": zero_point,
        **more,
    }


def to_reference(layer, qparams):
    return getattr(reference, type(layer).__name__).from_float(layer, qparams)


@instantiate_parametrized_tests
class TestQuantizeEagerOps:
    @cases(
        "make, inputs",
        **{
            f"{kind.lower()}{rank}d": (
                layer_of_rank(kind, rank, 4, 6, 2, 2, 1, groups=2, dilation=3),
                [torch.ones(SHAPES[rank]).cumsum(-1)],
            )
            for kind in ("Conv", "ConvTranspose")
            for rank in (1, 2, 3)
        },
        embedding=(partial(nn.Embedding, 9, 4, max_norm=1.5, norm_type=1.0), [INDICES]),
        bag=(
            partial(nn.EmbeddingBag, 9, 4, include_last_offset=True, padding_idx=2),
            [INDICES, torch.tensor([0, 3, 7])],
        ),
        weighted_bag=(
            partial(nn.EmbeddingBag, 9, 4, mode="sum"),
            [INDICES, torch.tensor([0, 3]), INDICES / 2],
        ),
    )
    def test_reference_module(self, make, inputs):
        layer = make()
        module = to_reference(copy.deepcopy(layer), per_tensor())
        layer.weight.data = by_hand.snap(layer.weight.data, STEP, 3, -128, 127)
        assert module._get_name() == f"Quantized{type(layer).__name__.removesuffix('Bag')}(Reference)"
        assert_preserves_float(layer, module, tuple(inputs))

    @parametrize("decomposed", [False, True])
    @cases(
        "dtype, zero_point, low, high",
        qint8=(torch.qint8, 3, -128, 127),
        quint8=(torch.quint8, 100, 0, 255),
        qint32=(torch.qint32, -5, -(2**31), 2**31 - 1),
    )
    @cases("axis", per_tensor=None, per_row=0, per_column=1)
    def test_reference_weight(self, decomposed, dtype, zero_point, low, high, axis):
        linear, qparams, scale = (
            nn.Linear(4, 6),
            per_tensor(dtype, zero_point, is_decomposed=decomposed),
            STEP,
        )
        linear.weight.data *= 30  # Beyond 8 bits at both ends.
        if axis is not None:
            scales = STEP * 2.0 ** torch.arange(-2, linear.weight.size(axis) - 2)
            zero_points = torch.full(scales.shape, zero_point)
            qparams |= {
                "qscheme": torch.per_channel_affine,
                "scale": scales,
                "zero_point": zero_points,
                "axis": axis,
            }
            scale = scales.unsqueeze(1 - axis)
        module = to_reference(linear, qparams)
        torch.testing.assert_close(
            module.get_weight(), by_hand.snap(linear.weight, scale, zero_point, low, high)
        )
        assert module.get_quantized_weight().is_quantized is not decomposed

    def test_reference_weight_in_float16_is_rounded_only_when_stored(self):
        linear = nn.Linear(4, 6)
        module = to_reference(linear, {"qscheme": None, "dtype": torch.float16})
        assert torch.equal(module.get_quantized_weight(), linear.weight.half())
        assert_preserves_float(linear, module, (rows(),))

    @parametrize("decomposed", [False, True])
    def test_reference_module_refuses_other_grids(self, decomposed):
        with pytest.raises(AssertionError, match="is not supported in reference quantized"):
            to_reference(nn.Linear(4, 6), per_tensor() | {"qscheme": torch.per_tensor_symmetric})
        with pytest.raises(ValueError, match="Unsupported dtype and qscheme"):
            to_reference(nn.Linear(4, 6), per_tensor(torch.quint4x2, is_decomposed=decomposed)).get_weight()

    @parametrize("rank", [1, 2, 3])
    def test_reference_conv_transpose_with_an_output_size(self, rank):
        conv = to_reference(layer_of_rank("ConvTranspose", rank, 1, 1, 2, stride=2)(), per_tensor())
        with known(reference_conv_transpose_output_size):
            assert conv(torch.ones(1, 1, *[3] * rank), [7] * rank).shape[2:] == (7,) * rank

    @cases("axis", per_tensor=None, per_row=0)
    @cases(
        "bounds, low, high",
        both=({"quant_min": -7, "quant_max": 5}, -7, 5),
        only_the_least=({"quant_min": -7}, -128, 127),
        only_the_greatest=({"quant_max": 5}, -128, 127),
    )
    def test_decomposed_reference_weight_needs_both_bounds_to_narrow(self, axis, bounds, low, high):
        linear, qparams = nn.Linear(2, 1), per_tensor(zero_point=0, is_decomposed=True, **bounds)
        linear.weight.data = torch.tensor([[-99.0, 99.0]])
        if axis is not None:
            qparams |= {"qscheme": torch.per_channel_affine, "scale": [STEP], "zero_point": [0], "axis": axis}
        assert (to_reference(linear, qparams).get_weight() / STEP).tolist() == [[low, high]]

    @cases(
        "dtype, low, high",
        qint8=(torch.qint8, -128, 127),
        quint8=(torch.quint8, 0, 255),
        qint32=(torch.qint32, -(2**31), 2**31 - 1),
    )
    def test_decomposed_reference_weight_uses_all_of_its_dtype(self, dtype, low, high):
        """The bounds are read from the kernels' arguments, since float32 cannot hold those of 32 bits."""
        grid = {"qscheme": torch.per_channel_affine, "scale": [STEP], "zero_point": [0], "axis": 0}
        module, calls = to_reference(nn.Linear(2, 1), per_tensor(dtype, is_decomposed=True) | grid), []
        with intercepting(lambda call: calls.append(call) or call.run()):
            module.get_weight()
        assert [call.args[4:6] for call in calls if "quantized_decomposed" in operator_of(call)] == [
            (low, high)
        ] * 2
