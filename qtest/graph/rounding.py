"""Two ways to run a reference model so that a comparison need not allow for accumulated rounding.

A kernel may round a value the other way than the reference, and each later layer multiplies that
difference, so no bound on a whole model's output is both tight and safe. In lockstep, the reference goes
on from the lowered model's value after each layer. Without rounding, it must equal the float model.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from qtest.graph.calls import Call
from qtest.graph.interception import Intercepted, operator_of
from qtest.graph.stages import Inputs, run, tensors

SLACK = 0.01
"""Steps that float32 adds to a distance between dequantized values."""

_DYNAMIC_LEVELS = 127


@dataclass(frozen=True)
class _Activation:
    values: torch.Tensor
    step: float
    """How far one rounding may move the values."""


def in_lockstep(reference: nn.Module, lowered: nn.Module, inputs: Inputs, steps: float) -> nn.Module:
    """The reference, with each result that is within `steps` of one of the lowered model's replaced by it.

    Results are paired by value, because passes rename, merge and insert layers.
    """
    by_shape: dict[torch.Size, list[_Activation]] = defaultdict(list)

    def record(call: Call) -> Any:
        result = call.run()
        for tensor in tensors(result):
            if tensor.is_quantized and tensor.qscheme() == torch.per_tensor_affine:
                by_shape[tensor.shape].append(_Activation(tensor.dequantize(), tensor.q_scale()))
            elif tensor.is_floating_point() and operator_of(call) != "aten::dequantize":
                by_shape[tensor.shape].append(_Activation(tensor.clone(), _dynamic_step(call)))
        return result

    def follow(call: Call) -> Any:
        result = call.run()
        for tensor in [] if call.function.is_view else tensors(result):
            if tensor.is_floating_point() and tensor.numel() and tensor.shape in by_shape:
                _move_to_nearest(tensor, by_shape[tensor.shape], steps)
        return result

    run(Intercepted(lowered, record), inputs)
    return Intercepted(reference, follow)


def _dynamic_step(call: Call) -> float:
    """A dynamic kernel and its reference each move an input by half a step, which the weights sum up."""
    if operator_of(call) not in ("quantized::linear_dynamic", "quantized::linear_relu_dynamic"):
        return 0.0
    x, (weight, _) = call.args[0], torch.ops.quantized.linear_unpack(call.args[1])
    step = (x.max().clamp(min=0) - x.min().clamp(max=0)) / _DYNAMIC_LEVELS
    return float(step * weight.dequantize().abs().sum(1).max())


def _move_to_nearest(tensor: torch.Tensor, activations: list[_Activation], steps: float) -> None:
    distances = [float(torch.dist(tensor, each.values, torch.inf)) for each in activations]
    distance = min(distances)
    nearest = activations[distances.index(distance)]
    if 0 < distance <= (steps + SLACK) * nearest.step:
        tensor.copy_(nearest.values)


class Unrounded(Intercepted):
    """A reference model that computes in float throughout. `clipped` is the most steps that it would clip."""

    def __init__(self, reference: nn.Module) -> None:
        super().__init__(reference, self._skip_rounding)
        self.clipped = 0.0

    def _skip_rounding(self, call: Call) -> Any:
        if operator_of(call) == "aten::quantize_per_tensor":
            x, rounded = call.args[0], call.run()
            self.clipped = max(
                self.clipped, float((rounded.dequantize() - x).abs().max() / rounded.q_scale())
            )
        if operator_of(call).startswith("aten::quantize_per_"):
            return call.args[0].clone()
        # TorchScript rounds some results to their input's grid. This one is so wide that it clips nothing.
        if operator_of(call) == "aten::q_scale":
            return 1e9
        return 128 if operator_of(call) == "aten::q_zero_point" else call.run()
