"""What ``TestCase.assertEqual`` takes for equal. Nothing passes here that fails under torch's own."""

import cmath
import math
import sys
import unittest
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

# The defaults of torch.testing.assert_close, as (rtol, atol). Other dtypes are compared exactly.
_SINGLE = (1.3e-6, 1e-5)
_DEFAULTS = {
    "bfloat16": (1.6e-2, 1e-5),
    **dict.fromkeys(["float16", "complex32"], (1e-3, 1e-5)),
    **dict.fromkeys(["float32", "complex64", "quint8", "quint2x4", "quint4x2", "qint8", "qint32"], _SINGLE),
    **dict.fromkeys(["float64", "complex128"], (1e-7, 1e-7)),
}
_NUMBERS = (int, float, complex)


@dataclass(frozen=True, kw_only=True)
class Equality:
    """The options of one comparison. ``least_atol`` and ``least_rtol`` are the test's own overrides."""

    atol: float | None = None
    rtol: float | None = None
    equal_nan: bool = True
    exact_dtype: bool = True
    exact_device: bool = False
    exact_layout: bool = False
    exact_stride: bool = False
    exact_is_coalesced: bool = False
    least_atol: float = 0.0
    least_rtol: float = 0.0

    def __post_init__(self) -> None:
        if (self.atol is None) != (self.rtol is None):
            raise ValueError("assertEqual wants both atol and rtol, or neither")

    def difference(self, first: Any, second: Any) -> str | None:
        """How the two differ, with the keys and indices that lead there."""
        if any(
            _is(value, "numpy", "ndarray") and value.dtype.kind not in "biufc" for value in (first, second)
        ):
            first, second = _as_list(first), _as_list(second)
        elif _is_tensor(first) and isinstance(second, Sequence):
            second = _as_tensor_like(first, second)
        elif _is_tensor(second) and isinstance(first, Sequence):
            first = _as_tensor_like(second, first)
        return self._at("", _unnested(first), _unnested(second))

    def _at(self, place: str, first: Any, second: Any) -> str | None:
        keys: Any = ()
        found = None
        if _is_mapping(first) and _is_mapping(second):
            keys, others = list(first.keys()), list(second.keys())
            if lone := set(keys).symmetric_difference(others):
                found = f"only one side has the keys {sorted(lone, key=repr)}"
        elif _is_sequence(first) and _is_sequence(second):
            keys = range(len(first))
            if len(first) != len(second):
                found = f"the lengths differ: {len(first)} != {len(second)}"
        else:
            found = self._of_values(first, second)
        if found:
            return f"{found}\n\nThe values differ at {place}" if place else found
        inner = (self._at(f"{place}[{key!r}]", first[key], second[key]) for key in keys)
        return next(filter(None, inner), None)

    def _of_values(self, first: Any, second: Any) -> str | None:
        try:
            if _is_array(first) and _is_array(second):
                self._assert_tensors(first, second)
            elif all(_is_array(value) or _is_number(value) for value in (first, second)):
                return self._of_numbers(first, second)
            elif _is(first, "torch.storage", "TypedStorage") and type(first) is type(second):
                return self._at("", (first.dtype, first.tolist()), (second.dtype, second.tolist()))
            else:
                unittest.TestCase().assertEqual(first, second)
        except AssertionError as error:
            return str(error) or "the values differ"
        return None

    def _of_numbers(self, first: Any, second: Any) -> str | None:
        is_truth = any(isinstance(value, bool) or _is(value, "numpy", "bool_") for value in (first, second))
        actual, expected = _as_number(first), _as_number(second)
        if is_truth:
            return None if actual == expected else f"{actual} != {expected}"
        rtol, atol = self._tolerances(
            "int64" if isinstance(each, int) else "float32" for each in (actual, expected)
        )
        if actual == expected or (self.equal_nan and cmath.isnan(actual) and cmath.isnan(expected)):
            return None
        gap, allowed = abs(actual - expected), atol + rtol * abs(expected)
        if cmath.isfinite(gap) and gap <= allowed:
            return None
        return f"{actual!r} != {expected!r}" + (
            f": off by {gap} (up to {allowed} allowed)" if allowed else ""
        )

    def _assert_tensors(self, first: Any, second: Any) -> None:
        import torch

        first, second = torch.as_tensor(first), torch.as_tensor(second)
        rtol, atol = self._tolerances(str(each.dtype).removeprefix("torch.") for each in (first, second))
        torch.testing.assert_close(
            first,
            second,
            rtol=rtol,
            atol=atol,
            equal_nan=self.equal_nan,
            check_dtype=self.exact_dtype,
            check_device=self.exact_device,
            check_layout=self.exact_layout,
            check_stride=self.exact_stride,
        )
        both_sparse = first.is_sparse and second.is_sparse
        if self.exact_is_coalesced and both_sparse and first.is_coalesced() != second.is_coalesced():
            raise AssertionError("only one of the tensors is coalesced")

    def _tolerances(self, dtypes: Iterable[str]) -> tuple[float, float]:
        if self.rtol is not None and self.atol is not None:
            rtol, atol = self.rtol, self.atol
        else:
            rtol, atol = map(max, zip(*(_DEFAULTS.get(dtype, (0.0, 0.0)) for dtype in dtypes), strict=True))
        return max(rtol, self.least_rtol), max(atol, self.least_atol)


def _is(value: object, module: str, *classes: str) -> bool:
    """``isinstance`` that imports nothing: without its module, there is no such value."""
    found = sys.modules.get(module)
    return found is not None and isinstance(value, tuple(getattr(found, name) for name in classes))


def _is_tensor(value: object) -> bool:
    return _is(value, "torch", "Tensor")


def _is_array(value: object) -> bool:
    return _is_tensor(value) or _is(value, "numpy", "ndarray")


def _is_number(value: object) -> bool:
    return isinstance(value, _NUMBERS) or _is(value, "numpy", "number", "bool_")


def _is_mapping(value: object) -> bool:
    return (
        isinstance(value, Mapping)
        or _is(value, "torch.nn", "ModuleDict", "ParameterDict")
        or _is(value, "torch", "ScriptDict")
    )


def _is_sequence(value: object) -> bool:
    if isinstance(value, Sequence):
        return not isinstance(value, str | bytes)
    return _is(value, "torch.nn", "Sequential", "ModuleList", "ParameterList") or _is(
        value, "torch", "ScriptList"
    )


def _as_list(value: Any) -> Any:
    return value.tolist() if _is_array(value) else list(value)


def _as_number(value: Any) -> complex:
    if _is_array(value) and (size := math.prod(value.shape)) != 1:
        raise ValueError(f"a number cannot be compared with {size} elements")
    number: complex = value.item() if hasattr(value, "item") else value
    return number


def _as_tensor_like(tensor: Any, values: Any) -> Any:
    """Python numbers take the precision of a float tensor, and are never rounded to fit an integer one."""
    import torch

    converted = torch.as_tensor(values, dtype=tensor.dtype, device=tensor.device)
    if tensor.is_floating_point() or tensor.is_complex():
        return converted
    exact = torch.as_tensor(values, dtype=torch.float64)
    return converted if torch.equal(exact, converted.cpu().double()) else exact


def _unnested(value: Any) -> Any:
    is_nested = _is_tensor(value) and value.is_nested and value.layout == sys.modules["torch"].strided
    return value.unbind() if is_nested else value
