"""``torch.ao.nn.quantized.functional`` hands each argument, and each default, on to its kernel."""

import pytest
import torch
import torch.nn.functional as F
from torch.ao.nn.quantized import functional as qF

from qtest import instantiate_backend_tests, parametrize
from qtest.suites.passes.cases import cases

pytestmark = pytest.mark.flow("eager")

GRID = {"scale": 0.05, "zero_point": 110}


def quantized(*shape, dtype=torch.quint8, scale=0.0625):
    """Values from -3 to 3, in 7 bits."""
    return torch.quantize_per_tensor(torch.rand(shape) * 6 - 3, scale, 60 * (dtype == torch.quint8), dtype)


def assert_within_a_step(output, exact):
    __tracebackhide__ = True
    scale, zero_point = output.q_scale(), output.q_zero_point()
    expected = exact.clamp(-zero_point * scale, (255 - zero_point) * scale)
    torch.testing.assert_close(output.dequantize(), expected, atol=1.01 * scale, rtol=0)


@instantiate_backend_tests
class TestQuantizedFunctionalOps:
    @cases(
        "name, rank, arguments",
        avg_pool2d=("avg_pool2d", 2, (3,)),
        avg_pool2d_padded=("avg_pool2d", 2, (3, 2, 1)),
        avg_pool3d=("avg_pool3d", 3, (3,)),
        avg_pool3d_padded=("avg_pool3d", 3, (3, 2, 1)),
        adaptive_avg_pool2d=("adaptive_avg_pool2d", 2, (3,)),
        adaptive_avg_pool3d=("adaptive_avg_pool3d", 3, (3,)),
        max_pool1d=("max_pool1d", 1, (3,)),
        max_pool1d_dilated=("max_pool1d", 1, (2, 3, 1, 2, True)),
        max_pool2d=("max_pool2d", 2, (3,)),
        max_pool2d_dilated=("max_pool2d", 2, (2, 3, 1, 2, True)),
        interpolate=("interpolate", 2, (5,)),
        interpolate_bilinear=("interpolate", 2, (None, 2.0, "bilinear", True)),
        upsample=("upsample", 2, (5,)),
        upsample_bilinear=("upsample_bilinear", 2, (11,)),
        upsample_nearest=("upsample_nearest", 2, (None, 2.0)),
        leaky_relu=("leaky_relu", 1, ()),
        hardtanh=("hardtanh", 1, ()),
        hardsigmoid=("hardsigmoid", 1, ()),
        threshold=("threshold", 1, (0.5, -2.0)),
    )
    def test_like_the_float_function(self, name, rank, arguments):
        x = quantized(2, 3, *[8] * rank)
        before = x.dequantize()
        assert_within_a_step(getattr(qF, name)(x, *arguments), getattr(F, name)(before, *arguments))
        assert torch.equal(x.dequantize(), before)

    @cases(
        "name, arguments",
        leaky_relu=("leaky_relu", (0.3,)),
        hardtanh=("hardtanh", (-2, 0.5)),
        hardsigmoid=("hardsigmoid", ()),
    )
    def test_in_place(self, name, arguments):
        x = quantized(40)
        exact = getattr(F, name)(x.dequantize(), *arguments)
        assert getattr(qF, name)(x, *arguments, inplace=True) is x
        assert_within_a_step(x, exact)

    @cases(
        "name, options",
        elu=("elu", {}),
        elu_alpha=("elu", {"alpha": 2.5}),
        celu=("celu", {}),
        celu_alpha=("celu", {"alpha": 2.5}),
        hardswish=("hardswish", {}),
        leaky_relu=("leaky_relu", {"negative_slope": 0.3}),
    )
    def test_output_on_a_given_grid(self, name, options):
        x = quantized(40)
        output = getattr(qF, name)(x, **GRID, **options)
        assert (output.q_scale(), output.q_zero_point()) == (0.05, 110)
        assert_within_a_step(output, getattr(F, name)(x.dequantize(), **options))

    def test_half_a_grid_is_ignored_and_clamp_clamps(self):
        x = quantized(40)
        assert (
            qF.leaky_relu(x, scale=0.5).q_scale() == qF.leaky_relu(x, zero_point=3).q_scale() == x.q_scale()
        )
        assert_within_a_step(qF.clamp(x, -1.0, 2.0), x.dequantize().clamp(-1, 2))

    @parametrize("rank", [1, 2, 3])
    @cases("arguments, grid", defaults=((), {}), all_given=((2, 1, 3, 2), GRID))
    def test_conv(self, rank, arguments, grid):
        x, bias, name = quantized(2, 4, *[7] * rank), torch.rand(6), f"conv{rank}d"
        weight = quantized(6, 2 if arguments else 4, *[2] * rank, dtype=torch.qint8)
        output = getattr(qF, name)(x, weight, bias, *arguments, **grid)
        assert (output.q_scale(), output.q_zero_point()) == (grid.get("scale", 1), grid.get("zero_point", 0))
        assert_within_a_step(output, getattr(F, name)(x.dequantize(), weight.dequantize(), bias, *arguments))

    @cases("grid", of_the_input={}, given=GRID)
    def test_linear(self, grid):
        x, weight, bias = quantized(5, 2), quantized(6, 2, dtype=torch.qint8), torch.rand(6)
        output = qF.linear(x, weight, bias, **grid)
        assert (output.q_scale(), output.q_zero_point()) == (
            grid.get("scale", 0.0625),
            grid.get("zero_point", 60),
        )
        assert_within_a_step(output, F.linear(x.dequantize(), weight.dequantize(), bias))

    def test_refuses_float_input(self):
        one_argument = (
            "avg_pool2d avg_pool3d adaptive_avg_pool2d adaptive_avg_pool3d interpolate hardtanh hardsigmoid"
        )
        for names, arguments in [(one_argument, (1,)), ("celu elu hardswish threshold clamp", (1, 1))]:
            for name in names.split():
                with pytest.raises(ValueError, match=rf"\.{name}' must be quantized"):
                    getattr(qF, name)(torch.ones(1), *arguments)

    def test_refuses_arguments(self):
        x = quantized(1)
        for call, error, message in [
            (lambda: qF.max_pool1d(x, 1, return_indices=True), NotImplementedError, "return_indices is not"),
            (lambda: qF.max_pool2d(x, 1, return_indices=True), NotImplementedError, "return_indices is not"),
            (lambda: qF.leaky_relu(x, inplace=True, **GRID), AssertionError, "Cannot rescale with `inplace`"),
            (lambda: qF.threshold(x, None, 1), ValueError, "'threshold' must be specified"),
            (lambda: qF.threshold(x, 1, None), ValueError, "'value' must be specified"),
        ]:
            with pytest.raises(error, match=message):
                call()

    @cases("conv", conv1d=qF.conv1d, conv2d=qF.conv2d, conv3d=qF.conv3d)
    def test_refuses(self, conv):
        unsigned, signed = quantized(1), quantized(1, dtype=torch.qint8)
        for operands, mode, error, message in [
            ((unsigned, signed), "reflect", NotImplementedError, "Only zero-padding"),
            ((signed, signed), "zeros", NotImplementedError, "quint8 is supported for activation"),
            ((unsigned, unsigned), "zeros", NotImplementedError, "qint8 is supported for weight"),
            ((unsigned, signed), "zeros", ValueError, "Input shape must be"),
        ]:
            with pytest.raises(error, match=message):
                conv(*operands, None, padding_mode=mode)

    def test_conv1d_takes_its_settings_as_sequences(self):
        x, weight = quantized(2, 4, 7), quantized(6, 4, 2, dtype=torch.qint8)
        plain = qF.conv1d(x, weight, None, 2, 1, 3, **GRID)
        assert torch.equal(qF.conv1d(x, weight, None, (2,), [1], (3,), **GRID), plain)
