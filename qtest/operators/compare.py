"""Finds the worst difference between a result and what its reference expects."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from qtest.operators.expected import FLOAT32_EPSILON, Anything, Close, Depending, Rounded
from qtest.operators.tensors import STORAGE, Array, Quantized, Tensor, along, limits

# Kernels keep scales as float32, and derive some of them in a few operations.
SCALE_PRECISION = 4 * FLOAT32_EPSILON


@dataclass(frozen=True)
class Mismatch:
    """``assertion`` is a line of Python that fails for as long as the difference is there."""

    message: str
    assertion: str
    steps: float = math.inf


def compare(got: Any, expected: Any, path: str = "result") -> Mismatch | None:
    """``path`` is the expression that gives ``got`` in a reproduction script."""
    match expected:
        case Anything():
            return None
        case Depending():
            return _compare_depending(got, expected, path)
        case list() | tuple():
            return _compare_each(got, expected, path)
        case dict():
            return _compare_by_key(got, expected, path)
        case Rounded():
            return _compare_rounded(got, expected, path)
        case Close():
            return _compare_close(got, expected, path)
        case Tensor():
            return _compare_exact(got, expected, path)
    return _unequal(path, got, expected)


def _unequal(path: str, got: Any, expected: Any) -> Mismatch | None:
    if not isinstance(got, Tensor) and got == expected:
        return None
    shown = "a tensor" if isinstance(got, Tensor) else repr(got)
    return Mismatch(f"{path} is {shown}, expected {expected!r}", f"assert {path} == {expected!r}")


def _compare_depending(got: Any, expected: Depending, path: str) -> Mismatch | None:
    try:
        return compare(got, expected.expect(got), path)
    except AssertionError as error:
        return Mismatch(f"{path}: {error}", f"print({path})")
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        return Mismatch(f"{path} has a form that its reference cannot read: {error!r}", f"print({path})")


def _compare_each(got: Any, expected: list[Any] | tuple[Any, ...], path: str) -> Mismatch | None:
    if not isinstance(got, list | tuple):
        return Mismatch(f"{path} is not a sequence", f"assert isinstance({path}, (list, tuple))")
    if length := _unequal(f"len({path})", len(got), len(expected)):
        return length
    found = (compare(got[index], each, f"{path}[{index}]") for index, each in enumerate(expected))
    return _worst(found)


def _compare_by_key(got: Any, expected: dict[str, Any], path: str) -> Mismatch | None:
    if not isinstance(got, dict):
        return Mismatch(f"{path} is not a dict", f"assert isinstance({path}, dict)")
    if keys := _unequal(f"sorted({path})", sorted(got), sorted(expected)):
        return keys
    return _worst(compare(got[key], each, f"{path}[{key!r}]") for key, each in expected.items())


def _worst(found: Iterable[Mismatch | None]) -> Mismatch | None:
    return max(filter(None, found), key=lambda mismatch: mismatch.steps, default=None)


def _compare_rounded(got: Any, expected: Rounded, path: str) -> Mismatch | None:
    real = np.asarray(expected.real, np.float64)
    if header := _compare_form(got, expected.dtype, real.shape, path) or _compare_qparams(
        got, expected, path
    ):
        return header
    scale = along(expected.scale, expected.axis, real.ndim)
    steps = real / scale + along(expected.zero_point, expected.axis, real.ndim)
    target = np.clip(steps, *limits(expected.dtype))
    drift = np.fmax(0.0, np.asarray(expected.error) / scale - np.abs(steps - target))
    # Float32 cannot tell neighbouring steps apart far from zero, which matters to 32-bit results alone.
    allowed = np.asarray(expected.tolerance) + drift + SCALE_PRECISION * np.abs(target)
    wrong = _worst_element(got, target, allowed, path, in_steps=True)
    return wrong or (_unsteady_tie(got, target, path) if expected.steady_ties else None)


def _unsteady_tie(got: Tensor, target: Array, path: str) -> Mismatch | None:
    ties = target % 1 == 0.5
    both_ways = np.intersect1d(target[ties & (got.values < target)], target[ties & (got.values > target)])
    if not both_ways.size:
        return None
    places = np.flatnonzero(target == both_ways[0]).tolist()
    elements = f"{path}{'.int_repr()' if isinstance(got, Quantized) else ''}.flatten()[{places}]"
    message = f"{elements} all lie at {both_ways[0]}, and are rounded both ways"
    return Mismatch(message, f"assert len({elements}.unique()) == 1", 1.0)


def _compare_close(got: Any, expected: Close, path: str) -> Mismatch | None:
    real = np.asarray(expected.real, np.float64)
    if expected.dtype is None:
        if isinstance(got, int | float) and abs(got - real) <= np.asarray(expected.error):
            return None
        assertion = f"assert abs({path} - {real}) <= {expected.error!s}"
        return Mismatch(f"{path} is {got!r}, expected {real}", assertion)
    header = _compare_form(got, expected.dtype, real.shape, path)
    return header or _worst_element(got, real, np.asarray(expected.error), path, in_steps=False)


@np.errstate(invalid="ignore")
def _compare_exact(got: Any, expected: Tensor, path: str) -> Mismatch | None:
    if header := _compare_form(got, expected.dtype, expected.shape, path):
        return header
    if isinstance(expected, Quantized) and (qparams := _compare_qparams(got, expected, path)):
        return qparams
    if (got.values == expected.values).all():
        return None
    target = expected.values.astype(np.float64)
    return _worst_element(got, target, np.zeros(()), path, in_steps="float" not in expected.dtype)


def _compare_form(got: Any, dtype: str, shape: tuple[int, ...], path: str) -> Mismatch | None:
    if not isinstance(got, Tensor):
        return Mismatch(f"{path} is not a tensor", f"assert torch.is_tensor({path})")
    if got.dtype != dtype:
        return Mismatch(
            f"{path}.dtype is {got.dtype}, expected {dtype}", f"assert {path}.dtype == torch.{dtype}"
        )
    return _unequal(f"{path}.shape", got.shape, shape)


def _compare_qparams(got: Quantized, expected: Quantized | Rounded, path: str) -> Mismatch | None:
    if expected.dtype not in STORAGE:
        return None
    if got.axis != expected.axis:
        axis = f"({path}.q_per_channel_axis() if 'channel' in str({path}.qscheme()) else None)"
        message = f"the channel axis of {path} is {got.axis}, expected {expected.axis}"
        return Mismatch(message, f"assert {axis} == {expected.axis}")
    for name in ("scale", "zero_point"):
        ours, theirs = np.asarray(getattr(expected, name)), np.asarray(getattr(got, name))
        if ours.shape != theirs.shape or not (np.abs(theirs - ours) <= SCALE_PRECISION * np.abs(ours)).all():
            getter = f"{path}.q_{name}()" if got.axis is None else f"{path}.q_per_channel_{name}s().tolist()"
            assertion = f"torch.testing.assert_close({getter}, {ours.tolist()}, rtol=1e-6, atol=0)"
            return Mismatch(f"{getter} is {theirs.tolist()}, expected {ours.tolist()}", assertion)
    return None


@np.errstate(invalid="ignore")
def _worst_element(got: Tensor, target: Array, allowed: Array, path: str, in_steps: bool) -> Mismatch | None:
    values = got.values.astype(np.float64)
    distance = np.abs(values - target)
    if (distance <= allowed).all():
        return None
    same = (values == target) | (np.isnan(values) & np.isnan(target))
    distance = np.where(same, 0.0, np.where(np.isnan(distance), np.inf, distance))
    wrong = ~same & ~(distance <= allowed)
    if not wrong.any():
        return None
    index = tuple(map(int, np.unravel_index(np.argmax(np.where(wrong, distance, -1.0)), wrong.shape)))
    element = f"{path}{'.int_repr()' if isinstance(got, Quantized) else ''}{list(index) or ''}"
    bound = np.broadcast_to(allowed, wrong.shape)[index]
    message = (
        f"{element} is {values[index]:.9g}, expected {target[index]:.9g}: "
        f"off by {distance[index]:.3g}{' steps' if in_steps else ''}, allowed {bound:.3g}; "
        f"{wrong.sum()} of {wrong.size} elements are wrong"
    )
    assertion = (
        f"torch.testing.assert_close(float({element}), {float(target[index])}, "
        f"rtol=0, atol={bound:.6g}, equal_nan=True)"
    )
    return Mismatch(message, assertion, float(distance[index]) if in_steps else math.inf)
