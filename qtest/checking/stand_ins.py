"""Turns what a reference expects into tensors that can take the place of a kernel's result."""

from typing import Any

import numpy as np
import torch

from qtest.operators import Close, Depending, Quantized, Rounded, Tensor
from qtest.operators.tensors import STORAGE, along, limits


def real_values(expected: Any, got: Any) -> torch.Tensor | None:
    """What the first result should have been, where the kernel gave `got`."""
    if isinstance(expected, Depending):
        try:
            return real_values(expected.expect(got), got)
        except AssertionError:
            return None
    if isinstance(expected, list):
        return real_values(expected[0], got[0] if isinstance(got, list) else got)
    tensor = as_tensors(expected)
    if tensor is None or not (tensor.is_quantized or tensor.is_floating_point()):
        return None
    real: torch.Tensor = tensor.dequantize() if tensor.is_quantized else tensor
    return real


def as_tensors(expected: Any) -> Any:
    """What a right kernel would return, or None if the expectation does not say."""
    match expected:
        case list():
            results = tuple(map(as_tensors, expected))
            return None if any(each is None for each in results) else results
        case Rounded(axis=None):
            steps = expected.real / along(expected.scale, None, 0) + expected.zero_point
            values = np.clip(np.rint(steps), *limits(expected.dtype))
            if expected.dtype not in STORAGE:
                return as_tensors(Tensor(values, expected.dtype))
            return as_tensors(Quantized(values, expected.dtype, "", expected.scale, expected.zero_point))
        case Quantized(axis=None):
            integers = as_tensors(Tensor(expected.values, STORAGE[expected.dtype]))
            return torch._make_per_tensor_quantized_tensor(
                integers, float(expected.scale), int(expected.zero_point)
            )
        case Close(dtype=str(dtype)):
            return as_tensors(Tensor(np.asarray(expected.real), dtype))
        case Tensor() if not isinstance(expected, Quantized):
            return torch.tensor(np.ascontiguousarray(expected.values)).to(getattr(torch, expected.dtype))
    return None
