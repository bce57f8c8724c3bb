"""The integer arithmetic that ``use_reference_representation`` puts in place of float operators."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from qtest import instantiate_parametrized_tests
from qtest.graph import pt2e
from qtest.graph.cases import Net
from qtest.reference.integer_schemes import Affine
from qtest.suites.passes.cases import cases

pytestmark = [pytest.mark.torchao, pytest.mark.flow("pt2e")]

aten, decomposed = torch.ops.aten, torch.ops.quantized_decomposed
INT8, EPS = (-128, 127), 2.0**-23
INPUT, WEIGHT, OUTPUT = (0.5, 3, -9, 9), (0.25, -2, -7, 8), (1.0, -4, -20, 20)
"""Each is a scale, a zero point and a range. The codes go beyond their ranges."""


@pytest.fixture
def rewrite():
    from torchao.quantization.pt2e import reference_representation_rewrite

    return reference_representation_rewrite


def codes(*shape):
    return torch.randint(-12, 13, shape, dtype=torch.int8)


def real(codes, scale, zero_point, low=-128, high=127):
    return (codes.clamp(low, high).float() - zero_point) * scale


def assert_rounds(got, values, scale, zero_point, low, high, steps=1):
    """A product in integers is cut off, not rounded."""
    assert got.dtype is torch.int8
    assert_close(got.float(), (values / scale + zero_point).clamp(low, high), rtol=0, atol=steps)


def as_tensors(grid):
    return [torch.tensor([each]) for each in grid]


def quantized(x, scale=0.25, zero_point=3):
    return decomposed.quantize_per_tensor(x, scale, zero_point, *INT8, torch.int8)


def dequantized(codes, scale=0.125, zero_point=1):
    return decomposed.dequantize_per_tensor(codes, scale, zero_point, *INT8, torch.int8)


def dynamic_linear(m, x):
    grid = decomposed.choose_qparams(x, *INT8, EPS, torch.int8)
    return F.linear(dequantized(quantized(x, *grid), *grid), dequantized(m.matrix), m.bias)


def grouped_linear(m, x, most=7):
    torchao, block = torch.ops.torchao, [*[1] * (x.ndim - 1), 8]
    options = torch.int8, *INT8, EPS, torch.float32, torch.int32
    grid = block, *torchao.choose_qparams_affine(x, "ASYMMETRIC", block, *options), torch.int8, *INT8
    x = torchao.dequantize_affine(torchao.quantize_affine(x, *grid), *grid)
    weight = torchao.dequantize_affine(m.nibbles, [1, 4], m.scales, m.zeros, torch.int8, -8, most)
    return F.linear(x, weight, m.bias)


def by_channel(m, x):
    grid = m.steps, m.zeros[:, 0], 0, *INT8, torch.int8
    return decomposed.dequantize_per_channel(decomposed.quantize_per_channel(x, *grid), *grid)


def every_pattern(m, x):
    def image():
        return dequantized(quantized(x.view(1, 2, 3, 4)))

    geometry = [2, 1], [1, 0], [1, 1], False, [0, 0], 1
    rounded = [
        F.linear(dequantized(quantized(x)), dequantized(m.matrix), m.bias),
        aten.convolution(image(), dequantized(m.filters), m.bias, *geometry),
        aten.relu(image() + image()),
        image() + image(),
    ]
    floats = [dynamic_linear(m, x), by_channel(m, x), grouped_linear(m, x), grouped_linear(m, x[None])]
    return [*map(quantized, rounded), *floats, grouped_linear(m, x, most=15)]


@instantiate_parametrized_tests
class TestPT2EIntegerRepresentation:
    @cases("name, function, shape", linear=("linear", F.linear, ()), conv=("conv2d", F.conv2d, (2, 2)))
    def test_layer(self, rewrite, name, function, shape):
        x, weight, bias = codes(9, 2, *(2 * each for each in shape)), codes(3, 2, *shape), codes(3) / 2
        arguments = x, *as_tensors(INPUT), weight, *as_tensors(WEIGHT), bias, *as_tensors(OUTPUT)
        expected = function(real(x, *INPUT), real(weight, *WEIGHT), bias)
        assert_rounds(getattr(rewrite, f"_reference_quantized_{name}")(*arguments), expected, *OUTPUT)

    def test_dynamic_linear(self, rewrite):
        """The input spans 255 steps of 0.5, and lies a tenth of a step from its grid."""
        x, weight, bias = torch.randint(-50, 200, (5, 4)) / 2, codes(3, 4), codes(3) / 2
        x[0, :2] = torch.tensor([-55, 200]) / 2
        moved = torch.cat([x[:1], x[1:] + 0.05 * codes(4, 4).sign()])
        got = rewrite._reference_dynamic_quantized_linear(
            moved, *INT8, EPS, weight, *as_tensors(WEIGHT), bias
        )
        assert_close(got.float(), F.linear(x, real(weight, *WEIGHT), bias))

    @cases("shape, bias", matrix=((3, 8), True), batch=((2, 3, 8), False))
    def test_linear_by_groups(self, rewrite, shape, bias):
        x, weight, scales = torch.randn(shape), codes(5, 8).clamp(-8, 7), codes(5, 2).abs() / 8
        bias = torch.randn(5) if bias else None
        got = rewrite._reference_dynamic_quantized_linear_4bit_groupwise(
            x, EPS, weight, scales, scales, bias, 4
        )
        tokens = Affine(mapping="ASYMMETRIC").rounded(x.numpy(), "float32")
        dense = weight * scales.repeat_interleave(4, 1)
        error = F.linear(torch.tensor(tokens.error).float(), dense.abs()) + 1e-3
        assert ((got - F.linear(torch.tensor(tokens.real).float(), dense, bias)).abs() <= error).all()

    @cases("name, then", plain=("add", lambda y: y), relu=("add_relu", F.relu))
    def test_sum(self, rewrite, name, then):
        x, y = 10 * codes(200), 10 * codes(200)
        grids = [as_tensors(each) for each in [(0.5, 3), (0.75, -2), (0.25, -4, *INT8)]]
        got = getattr(rewrite, f"_reference_quantized_{name}")(x, *grids[0], y, *grids[1], *grids[2])
        assert_rounds(got, then(real(x, 0.5, 3) + real(y, 0.75, -2)), 0.25, -4, *INT8, steps=0)

    def test_pooling(self, rewrite):
        x, output = codes(1, 2, 5, 5), (0.125, -4, -20, 15)
        got = rewrite._reference_quantized_max_pool2d(x, *as_tensors(INPUT), *as_tensors(output))
        assert_rounds(got, real(x, *INPUT), *output, steps=0)

    def test_rounding(self, rewrite):
        x, stored = 4 * torch.randn(2, 30, 3), codes(2, 30, 3)
        assert_rounds(rewrite._reference_quantize_per_tensor_int8(x, *INPUT), x, *INPUT, steps=0.501)
        assert_close(rewrite._reference_dequantize_per_tensor_int8(stored, *INPUT), real(stored, *INPUT))
        grid = torch.tensor([0.5, 2]), torch.tensor([3, -1])
        spread = *(each.view(2, 1, 1) for each in grid), -9, 9
        assert_rounds(
            rewrite._reference_quantize_per_channel_int8(x, *grid, 0, -9, 9), x, *spread, steps=0.501
        )
        assert_close(
            rewrite._reference_dequantize_per_channel_int8(stored, *grid, 0, -9, 9), real(stored, *spread)
        )

    def test_every_pattern_is_rewritten(self, rewrite):
        """But for the layer whose weights have more than 4 bits."""
        model, x = Net(every_pattern, bias=codes(3) / 8), torch.randn(3, 8)
        parts = {"matrix": codes(3, 8), "filters": codes(3, 2, 2, 2), "nibbles": codes(3, 8).clamp(-8, 7)}
        parts |= {"scales": codes(3, 2) / 8, "zeros": torch.zeros(3, 2).int(), "steps": torch.rand(3) + 0.1}
        for name, part in parts.items():
            model.register_buffer(name, part)
        rewritten = rewrite.reference_representation_rewrite(pt2e.export(model, (x,)))
        calls = pt2e.operators(rewritten)
        assert not [name for name in calls if "quantize_per" in name]
        assert [calls.count(name) for name in ("linear", "convolution", "relu")] == [1, 0, 0]
        assert calls.count("out_dtype") == 10, (
            "three for a layer, but two if dynamic, and two for add with ReLU"
        )
        for node, name in zip(pt2e.calls(rewritten, "reference_dqlinear_int4"), ("2", "3"), strict=True):
            assert node.meta["from_node"][0].name == f"linear_{name}" and "nn_module_stack" in node.meta
        for got, expected in zip(rewritten(x), model(x), strict=True):
            assert_close(got.float(), expected.float(), rtol=0, atol=1 if got.dtype is torch.int8 else 0.02)
