"""Shorthand for replays, which state their tensors as the stored integers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from qtest.defects.symptoms import Mutated

quantized = torch.ops.quantized


def quint8(values: Any, scale: float = 1.0, zero_point: int = 0) -> torch.Tensor:
    return _stored_as(torch.uint8, values, scale, zero_point)


def qint8(values: Any, scale: float = 1.0, zero_point: int = 0) -> torch.Tensor:
    return _stored_as(torch.int8, values, scale, zero_point)


def qint32(values: Any, scale: float = 1.0, zero_point: int = 0) -> torch.Tensor:
    return _stored_as(torch.int32, values, scale, zero_point)


def _stored_as(dtype: torch.dtype, values: Any, scale: float, zero_point: int) -> torch.Tensor:
    return torch._make_per_tensor_quantized_tensor(torch.as_tensor(values).to(dtype), scale, zero_point)


def counting(*shape: int) -> torch.Tensor:
    """0, 1, 2 and so on, in that shape."""
    return torch.arange(torch.Size(shape).numel()).reshape(shape)


def assert_holds(tensor: torch.Tensor, expected: list[float]) -> None:
    """Requires these stored integers, or these values to three places, in row-major order."""
    values = (tensor.int_repr() if tensor.is_quantized else tensor).flatten().tolist()
    assert_equal([round(value, 3) for value in values], expected)


def assert_equal(actual: object, expected: object) -> None:
    if actual != expected:
        raise AssertionError(f"got {actual}, expected {expected}")


@contextmanager
def must_keep(tensor: torch.Tensor) -> Iterator[None]:
    """Requires the block to leave ``tensor`` as it was."""
    before = tensor.clone()
    yield
    if not torch.equal(tensor, before):
        raise Mutated(
            f"{before.dequantize().flatten().tolist()} became {tensor.dequantize().flatten().tolist()}"
        )
