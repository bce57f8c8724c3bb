"""What a flow leaves behind, and how to run any stage of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

Inputs = tuple[Any, ...]
"""The positional arguments of one call of a model."""


@dataclass(frozen=True)
class Stages:
    """One model at each step of a flow. The stages share no state, so they run in any order.

    Attributes:
        inputs: The first calibration batch, on which the stages are compared.
        original: The float model, untouched.
        prepared: Fused and observed, with nothing rounded yet: it must equal `original`.
        reference: Rounds wherever `lowered` does, but computes in float.
        lowered: Runs the quantized kernels of the engine that was current during the flow.
        lower: Makes `lowered` again, for the engine that is current then.
    """

    inputs: Inputs
    original: nn.Module
    prepared: nn.Module
    reference: nn.Module
    lowered: nn.Module
    lower: Callable[[], nn.Module] | None = None


def fresh(inputs: Inputs) -> Inputs:
    """Copy a batch, since a model may write to its arguments."""
    return tuple(
        value.clone() if isinstance(value, torch.Tensor) else tree_map_only(torch.Tensor, torch.clone, value)
        for value in inputs
    )


def run(model: nn.Module, inputs: Inputs) -> Any:
    """Call a model for inference."""
    with torch.no_grad():
        return model(*fresh(inputs))


def calibrate(model: nn.Module, batches: Sequence[Inputs]) -> None:
    """Show every batch to the observers of a prepared model."""
    for inputs in batches:
        run(model, inputs)


def tensors(value: Any) -> list[torch.Tensor]:
    """The tensors in a value of any nesting."""
    if isinstance(value, torch.Tensor):
        return [value]
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]
