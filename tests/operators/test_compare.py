"""Each comparison accepts what is right and names what is wrong."""

from dataclasses import replace

import numpy as np
import pytest

from qtest.operators import Anything, Close, Depending, Quantized, Rounded, Tensor
from qtest.operators.compare import compare

GOT = Quantized(np.array([10, 20, 255]), scale=0.5, zero_point=10)
RIGHT = Rounded(np.array([0.1, 5.2, 1000.0]), 0.5, 10)
PER_CHANNEL = Quantized(np.array([[1, 2]]), scale=np.array([1.0, 2.0]), zero_point=np.array([0, 1]), axis=1)


def floats(*values):
    return Tensor(np.array(values))


def never(_):
    raise AssertionError("not sorted")


@pytest.mark.parametrize(
    ("got", "expected"),
    [
        (GOT, RIGHT),
        (GOT, replace(RIGHT, real=np.array([0.25, 4.75, 122.5]))),
        (GOT, replace(RIGHT, real=np.array([0.6, 5.0, 200.0]), error=0.4)),
        (PER_CHANNEL, Rounded(np.array([[1.0, 2.0]]), PER_CHANNEL.scale, PER_CHANNEL.zero_point, axis=1)),
        (floats(np.nan, np.inf, 1.0), Close([np.nan, np.inf, 1.05], 0.1)),
        (1.0, Close(1.05, 0.1, None)),
        ([GOT, 3, None], [GOT, 3, None]),
        (GOT, Anything()),
        (GOT, Depending(lambda got: replace(RIGHT, scale=got.scale))),
    ],
)
def test_right_results_pass(got, expected):
    assert compare(got, expected) is None


@pytest.mark.parametrize(
    ("got", "expected", "words"),
    [
        (
            replace(GOT, values=np.array([10, 21, 255])),
            RIGHT,
            "int_repr()[1] is 21, expected 20.4: off by 0.6 steps",
        ),
        (replace(GOT, values=np.array([10, 20, 254])), replace(RIGHT, error=1.0), "[2] is 254, expected 255"),
        (replace(GOT, scale=0.501), RIGHT, "q_scale() is 0.501"),
        (replace(GOT, zero_point=11), RIGHT, "q_zero_point() is 11"),
        (replace(GOT, dtype="qint8"), RIGHT, "dtype is qint8"),
        (replace(GOT, values=GOT.values[None]), RIGHT, "shape is (1, 3)"),
        (replace(GOT, values=np.array([11, 20, 255])), GOT, "off by 1 steps, allowed 0"),
        (replace(PER_CHANNEL, axis=0), PER_CHANNEL, "channel axis"),
        (replace(PER_CHANNEL, zero_point=np.array([1, 1])), PER_CHANNEL, "q_per_channel_zero_points"),
        (floats(np.nan), Close([1.0], 1e9), "is nan"),
        (floats(1.0), Close([np.nan], 1e9), "expected nan"),
        (floats(np.inf), Close([-np.inf], 1.0), "is inf"),
        (floats(1.0, 1.2), Close([1.0, 1.0], 0.1), "1 of 2 elements"),
        (1.2, Close(1.0, 0.1, None), "is 1.2"),
        (None, RIGHT, "not a tensor"),
        (GOT, None, "is a tensor"),
        (GOT, [GOT], "not a sequence"),
        ([GOT], [GOT, GOT], "len(result) is 1"),
        ([GOT, 4], [GOT, 3], "result[1] is 4"),
        (GOT, Depending(never), "not sorted"),
    ],
)
def test_wrong_results_are_named(got, expected, words):
    assert words in compare(got, expected).message


@pytest.mark.parametrize("seed", range(5))
def test_rounding_passes_and_a_bias_of_one_step_fails(seed):
    real = np.random.default_rng(seed).uniform(-20, 20, 50)
    expected, rounded = Rounded(real, 0.25, 128), np.round(real / 0.25) + 128
    assert compare(Quantized(rounded, scale=0.25, zero_point=128), expected) is None
    for bias in (-1, 1):
        assert 1 < compare(Quantized(rounded + bias, scale=0.25, zero_point=128), expected).steps <= 1.5


def test_a_dict_is_compared_by_key():
    assert compare({"a": 1, "b": 2}, {"b": 2, "a": 1}) is None
    assert compare({"a": 1}, {"a": 2}).message == "result['a'] is 1, expected 2"
    assert compare({"a": 1, "b": 2}, {"a": 1})
