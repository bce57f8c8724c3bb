"""Conditions and wrong results that the defects of several families share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qtest.catalog.operators.builders.fusions import PLAIN, RELU, Static
from qtest.catalog.operators.builders.layers import LINEAR, Conv, Layer
from qtest.operators import Array, Case, Close, Rounded, Tensor
from qtest.operators.layouts import is_scattered, read_as_dense
from qtest.operators.tensors import along


def each_result(amend: Callable[[Any, Case], Any]) -> Callable[[Any, Case], Any]:
    """Applies an amendment to the one result, or to each of several but an ``out`` left as it was."""

    def amend_all(expected: Any, case: Case) -> Any:
        if not isinstance(expected, list):
            return amend(expected, case)
        return [each if each is case.get("out") else amend(each, case) for each in expected]

    return amend_all


def rearranged(expected: Any, move: Callable[[Array], Array]) -> Any:
    """A `Tensor`, `Rounded` or `Close` with its elements moved."""
    if isinstance(expected, Tensor):
        return replace(expected, values=move(expected.values))
    return replace(
        expected, real=move(expected.real), error=move(np.broadcast_to(expected.error, expected.real.shape))
    )


@each_result
def written_channels_last(expected: Rounded | Tensor, case: Case) -> Any:
    """The right values in channels-last order, in a tensor that claims to be contiguous."""
    return rearranged(expected, lambda values: np.moveaxis(values, 1, -1).reshape(values.shape))


@each_result
def wrapping_on_one_side(expected: Rounded, case: Case) -> Rounded:
    """Anything goes for a value near or beyond 32 bits that its zero point carries further out.

    A result of zero may be such a value after a ReLU.
    """
    steps = expected.real / expected.scale
    above, below = steps > 2**30, (steps < -(2**30)) | (steps == 0)
    wraps = above if expected.zero_point >= 128 else below & (expected.zero_point < 0)
    return unchecked_where(wraps, expected)


@each_result
def beyond_32_bits(expected: Rounded | Close, case: Case) -> Rounded | Close:
    """Anything goes for a value that is near or beyond 32 bits when it is counted in output steps."""
    if not isinstance(expected, Rounded):
        return expected
    steps = expected.real / along(expected.scale, expected.axis, expected.real.ndim)
    return unchecked_where(np.abs(steps) > 2**30, expected)


def unchecked_where(arbitrary: ArrayLike, expected: Rounded) -> Rounded:
    return replace(expected, tolerance=np.where(arbitrary, np.inf, expected.tolerance))


def flattened(expected: Rounded | Close, case: Case) -> Any:
    """The result as a matrix of its last dimension."""
    return rearranged(expected, lambda values: values.reshape(-1, values.shape[-1]))


def layer_of(case: Case) -> Layer:
    rank = case["weight"].ndim - 2
    return Conv(rank, transposed="output_padding" in case.arguments) if rank else LINEAR


def with_earlier_activation(expected: Rounded, case: Case) -> Rounded:
    """What the sibling that used the packed weight first would give."""
    if case.earlier is None or not case.earlier.is_sibling:
        return expected
    fusion = RELU if "_relu" in case.earlier.call else PLAIN
    return Static(layer_of(case), fusion).reference(**case.arguments)


def overflows(case: Case) -> bool:
    """Whether the output's scale is so small that results leave 32 bits before they are saturated."""
    return case.setting.qparams == "overflowing"


def is_strided(case: Case, *names: str) -> bool:
    return any(is_scattered(case.get(name)) for name in names)


def as_dense(case: Case, *names: str) -> dict[str, Tensor]:
    """These arguments as a kernel sees them that ignores their strides."""
    return {name: read_as_dense(case[name]) for name in names if is_strided(case, name)}


def is_quint8(case: Case) -> bool:
    """qnnpack leaves the other dtypes to the generic kernels."""
    return bool(case["x"].dtype == "quint8")
