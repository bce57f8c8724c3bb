"""The references for torchao's formats, against published landmarks, NumPy and sums done by hand."""

from statistics import NormalDist

import numpy as np
import pytest

from qtest.reference.blocks import PER_COLUMN, PER_ROW, PER_TENSOR, peaks
from qtest.reference.estimates import Estimate, linear
from qtest.reference.float8 import FORMATS
from qtest.reference.float_schemes import (
    NF4,
    NF4_LEVELS,
    NVFP4,
    Float8,
    Microscaling,
    TrainingFloat8,
)
from qtest.reference.floats import FLOATS
from qtest.reference.integer_schemes import Affine, Offset, integer_range

X = np.random.default_rng(0).normal(size=(8, 64)).astype(np.float32).astype(np.float64)


@pytest.mark.parametrize("name", FORMATS)
def test_float8_magnitudes_are_those_of_the_bit_fields(name):
    np.testing.assert_array_equal(FLOATS[name].magnitudes(), FORMATS[name].magnitudes())


def test_e2m1_has_the_published_values_and_ties_go_to_the_even_pattern():
    e2m1 = FLOATS["float4_e2m1fn_x2"]
    assert e2m1.magnitudes().tolist() == [0, 0.5, 1, 1.5, 2, 3, 4, 6]
    assert e2m1.saturate([0.25, 0.75, -2.5, 3.5, 5, 7, np.inf]).tolist() == [0, 1, -2, 4, 4, 6, 6]


@pytest.mark.parametrize("name", ["float16", "float32"])
def test_a_cast_is_numpys_from_underflow_to_overflow(name):
    x = np.random.default_rng(0).normal(size=3000) * 2.0 ** np.arange(-160, 140, 0.1)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(FLOATS[name].cast(x), x.astype(name))


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        (PER_TENSOR, [[8, 8, 8, 8]] * 2),
        (PER_ROW, [[4] * 4, [8] * 4]),
        (PER_COLUMN, [[5, 6, 7, 8]] * 2),
        ((2,), [[2, 2, 4, 4], [6, 6, 8, 8]]),
        ((2, 2), [[6, 6, 8, 8]] * 2),
    ],
)
def test_blocks(block, expected):
    assert peaks(-np.arange(1.0, 9).reshape(2, 4), block).tolist() == expected


def test_affine_by_hand():
    scheme, x = Affine(*integer_range("uint2"), mapping="ASYMMETRIC"), np.array([-1.0, 0.4, 0.6, 2])
    assert [each.item() for each in scheme.qparams(x, "float32")] == [1, 1]
    assert scheme.rounded(x, "float32").real.tolist() == [-1, 0, 1, 2]


def test_only_a_value_on_a_boundary_gets_both_neighbours():
    estimate = Affine().rounded_with(np.array([2.5, 2.501]), np.ones(1), np.zeros(1), "float32")
    np.testing.assert_allclose([estimate.real, estimate.error], [[2.5, 3], [0.5, 0]], atol=1e-6)


@pytest.mark.parametrize(
    ("scaling", "expected"),
    [("FLOOR", [0, 0, 0, 0]), ("CEIL", [0, 1, 1, 1]), ("EVEN", [0, 0, 0, 1]), ("RCEIL", [0, 0, 1, 1])],
)
def test_mx_scales(scaling, expected):
    assert (
        Microscaling("float4_e2m1fn_x2", 1, scaling).exponents(np.array([4, 6, 6.5, 7])).tolist() == expected
    )


def test_nf4_levels_are_quantiles_of_the_normal_distribution():
    outermost = 1 - (1 / 30 + 1 / 32) / 2
    shares = [*np.linspace(1 - outermost, 0.5, 8), *np.linspace(0.5, outermost, 9)[1:]]
    quantiles = np.array([NormalDist().inv_cdf(share) for share in shares])
    np.testing.assert_allclose(NF4_LEVELS, quantiles / quantiles[-1], atol=5.1e-5)


@pytest.mark.parametrize(
    ("scheme", "decibels"),
    [
        (Affine(), 44),
        (Affine(-8, 7, (16,)), 21),
        (Offset((16,)), 23),
        (Float8(), 32),
        (TrainingFloat8("float8_e5m2"), 26),
        (Microscaling(scaling="RCEIL"), 31),
        (NVFP4(), 20),
        (NF4(16, 8), 21),
    ],
)
def test_a_scheme_loses_what_its_width_predicts_and_keeps_zeros(scheme, decibels):
    estimate = scheme.rounded(X, "float32")
    assert 10 * np.log10((X**2).sum() / ((X - estimate.real) ** 2).sum()) == pytest.approx(decibels, abs=2)
    assert np.median(estimate.error) < 1e-5
    assert np.abs(scheme.rounded(0 * X, "float32").real).max() < 1e-9


def test_the_bound_of_a_product_holds_at_the_corners_and_is_no_wider():
    x, weight = (
        Estimate(np.array([[2.0, 3]]), np.array([[0.5, 0]])),
        Estimate(np.ones((1, 2)), np.full((1, 2), 0.1)),
    )
    product = linear(x, weight, np.ones(1), "float32")
    assert (product.real.item(), product.error.item()) == (6, pytest.approx(5.5 * 1.1 - 5, abs=1e-5))
