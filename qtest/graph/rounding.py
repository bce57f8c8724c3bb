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

from qtest.graph.calls import QUANTIZED_DTYPES, Call
from qtest.graph.interception import Intercepted, operator_of
from qtest.graph.stages import Inputs, run, tensors

SLACK = 0.01
"""Steps that float32 adds to a distance between dequantized values."""

CARRIED_ERROR = 8
"""Steps by which the rounding of earlier layers may push a value past the range that was observed."""

_DYNAMIC_LEVELS = 127


@dataclass(frozen=True)
class _Activation:
    values: torch.Tensor
    step: float
    """How far one rounding may move the values."""
    unclipped: bool = False
    """A kernel adds or multiplies a scalar by moving the grid, so unlike a reference it never clips."""

    def distance(self, tensor: torch.Tensor, rounded: torch.Tensor | None) -> float:
        """To a result of the reference. `rounded` is the quantized tensor that it was made from, if any."""
        differences = (tensor - self.values).abs()
        if self.unclipped and rounded is not None:
            codes, limits = rounded.int_repr(), torch.iinfo(rounded.dtype)
            above = (codes == limits.max) & (self.values > tensor)
            below = (codes == limits.min) & (self.values < tensor)
            is_clipped = (above | below) & (differences <= CARRIED_ERROR * rounded.q_scale())
            differences = differences.masked_fill(is_clipped, SLACK * self.step)
        return float(differences.max())


def in_lockstep(reference: nn.Module, lowered: nn.Module, inputs: Inputs, steps: float) -> nn.Module:
    """The reference, with each result that is within `steps` of one of the lowered model's replaced by it.

    Results are paired by value, because passes rename, merge and insert layers.
    """
    by_shape: dict[torch.Size, list[_Activation]] = defaultdict(list)

    def record(call: Call) -> Any:
        result = call.run()
        for tensor in tensors(result):
            if _is_per_tensor(tensor):
                by_shape[tensor.shape].append(
                    _Activation(tensor.dequantize(), tensor.q_scale(), "scalar" in call.name.lower())
                )
            elif tensor.is_floating_point() and operator_of(call) != "aten::dequantize":
                by_shape[tensor.shape].append(_Activation(tensor.clone(), _dynamic_step(call)))
        return result

    def follow(call: Call) -> Any:
        result = call.run()
        for tensor in [] if call.function.is_view else tensors(result):
            if tensor.is_floating_point() and tensor.numel() and tensor.shape in by_shape:
                _move_to_nearest(tensor, by_shape[tensor.shape], steps, _dequantized_by(call))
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


def _dequantized_by(call: Call) -> torch.Tensor | None:
    rounded = call.args[0] if call.name == "aten::dequantize.self" else None
    return rounded if rounded is not None and _is_per_tensor(rounded) else None


def _is_per_tensor(tensor: torch.Tensor) -> bool:
    return tensor.is_quantized and tensor.qscheme() == torch.per_tensor_affine


def _move_to_nearest(
    tensor: torch.Tensor, activations: list[_Activation], steps: float, rounded: torch.Tensor | None
) -> None:
    """The reference may round more coarsely: a kernel multiplies by a scalar by changing only the scale."""
    own_step = 0.0 if rounded is None else rounded.q_scale()
    distances = [each.distance(tensor, rounded) for each in activations]
    distance = min(distances)
    nearest = activations[distances.index(distance)]
    if 0 < distance <= (steps + SLACK) * max(nearest.step, own_step):
        tensor.copy_(nearest.values)


class Unrounded(Intercepted):
    """A reference model that computes in float throughout. `clipped` is the most steps that it would clip."""

    def __init__(self, reference: nn.Module) -> None:
        super().__init__(reference, self._skip_rounding)
        self.clipped = 0.0

    def _skip_rounding(self, call: Call) -> Any:
        # TorchScript rounds some results to the grid and dtype of their input, which now has neither.
        if call.operator in ("q_scale", "q_zero_point"):
            return 1.0 if call.operator == "q_scale" else 0
        if call.operator == "dequantize" and not any(tensor.is_quantized for tensor in tensors(call.args)):
            return call.args[0]
        if call.operator == "quantize_per_tensor" and call.named()["dtype"] in QUANTIZED_DTYPES:
            rounded = call.run()
            steps = (rounded.dequantize() - call.args[0]).abs().max() / rounded.q_scale()
            self.clipped = max(self.clipped, float(steps))
        return call.args[0].clone() if call.operator.startswith("quantize_per_") else call.run()
