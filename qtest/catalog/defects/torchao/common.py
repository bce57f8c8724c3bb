"""What the records of torchao's defects share: parts for replays, triggers and predictions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from qtest.defects import Wrong
from qtest.operators.layouts import is_scattered

TORCHAO = "torchao.quantization"
MX_FORMATS = "torchao.prototype.mx_formats"
INT4: torch.dtype = torch.int4  # type: ignore[attr-defined]

UNGUARDED = Wrong(as_if=lambda case: {"guarded": False})
"""The result is that of the scheme, with scales that overflow, underflow or divide by zero."""


def fill_is(*fills: str) -> Callable[[Any], bool]:
    """Whether the input or the weight of a case was filled in one of these ways."""
    return lambda case: any(case.options.get(option) in fills for option in ("fill", "weight_fill"))


def quantized(layer: nn.Module, config: Any) -> Any:
    from torchao.quantization import quantize_

    model = nn.Sequential(layer)
    quantize_(model, config, lambda module, name: module is layer)
    return model[0]


def assert_near(got: torch.Tensor, expected: torch.Tensor, share: float = 1e-3) -> None:
    """No element is off by more than that share of the largest expected one."""
    torch.testing.assert_close(got, expected, rtol=0, atol=share * float(expected.detach().abs().max()))


def has_scattered_batch(case: Any) -> bool:
    """Whether the input or the gradient is a batch of matrices that is not contiguous."""
    tensors = filter(None, (case.get("x"), case.get("gradient")))
    return any(each.ndim > 2 and (is_scattered(each) or each.layout == "expanded") for each in tensors)


def batch_of_matrices(scattered: bool) -> torch.Tensor:
    return torch.ones(3, 2, 16).transpose(0, 1) if scattered else torch.ones(2, 3, 16)
