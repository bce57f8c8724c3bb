"""Runs a program on the real kernels, and describes what came out. This is the child's side."""

import warnings
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any

import torch

from qtest.defects.symptoms import Failure, is_refusal
from qtest.operators.program import Program
from qtest.operators.tensors import Quantized, Source, Tensor


@dataclass(frozen=True)
class Returned:
    """The result, and the watched arguments as they were after the call."""

    result: Any
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Raised:
    """``refused`` is false if the error is not the operator turning its input down."""

    message: str
    refused: bool


def execute(program: Program, around: AbstractContextManager[Any] | None = None) -> Returned | Raised:
    """``around`` is entered for the body alone, without the building and reading of tensors."""
    names: dict[str, Any] = {"torch": torch, "constants": program.constants}
    in_body = False
    try:
        with warnings.catch_warnings(action="ignore"):
            exec(_compiled(program.inputs), names)
            arguments = {name: names[name] for name in program.watched}
            in_body = True
            with around or nullcontext():
                exec(_compiled(program.body), names)
            in_body = False
            return Returned(
                describe(names["result"]), {name: describe(arguments[name]) for name in arguments}
            )
    except Exception as error:
        refused = is_refusal(error)
        message = Failure.of(error).message if refused else f"{type(error).__name__}: {error}"
        return Raised(message, in_body and refused)


@lru_cache(maxsize=1024)
def _compiled(source: str) -> CodeType:
    return compile(source, "<operator>", "exec")


def describe(value: Any) -> Any:
    """A value with its tensors as descriptions, and torch's other objects as their `Source`."""
    if isinstance(value, torch.Tensor):
        return _describe_tensor(value)
    if isinstance(value, list | tuple):
        return [describe(each) for each in value]
    if isinstance(value, dict):
        return {key: describe(each) for key, each in value.items()}
    if value is None or isinstance(value, int | float | str):
        return value
    return Source(str(value))


def _describe_tensor(tensor: torch.Tensor) -> Tensor:
    dtype = str(tensor.dtype).removeprefix("torch.")
    if not tensor.is_quantized:
        numpy_lacks_it = dtype.startswith(("bfloat", "float8"))
        return Tensor((tensor.float() if numpy_lacks_it else tensor).numpy(force=True), dtype)
    values = tensor.int_repr().numpy(force=True)
    if tensor.qscheme() == torch.per_tensor_affine:
        return Quantized(values, dtype, scale=tensor.q_scale(), zero_point=tensor.q_zero_point())
    scales = tensor.q_per_channel_scales().numpy(force=True)
    zero_points = tensor.q_per_channel_zero_points().numpy(force=True)
    return Quantized(values, dtype, scale=scales, zero_point=zero_points, axis=tensor.q_per_channel_axis())
