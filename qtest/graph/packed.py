"""What a call of a quantized convolution or linear kernel should give, worked out in float."""

from typing import Any

import torch
import torch.nn.functional as F

from qtest.graph.calls import Call
from qtest.graph.interception import operator_of


class PackedLayer:
    """The input, weight and bias of such a call, dequantized."""

    STATIC = "quantized::linear quantized::linear_relu quantized::conv?d quantized::conv?d_relu"
    """Patterns for the kernels that are neither dynamic nor transposed."""

    def __init__(self, call: Call) -> None:
        self.name, self.packed = operator_of(call), call.args[1]
        self.is_linear = "linear" in self.name
        unpacked = torch.ops.quantized.linear_unpack(self.packed) if self.is_linear else self.packed.unpack()
        self.integer_weight, self.bias = unpacked
        self.x, self.weight = call.args[0].dequantize(), self.integer_weight.dequantize()

    def result(self, weight: torch.Tensor | None = None, error: torch.Tensor | float = 0) -> torch.Tensor:
        """With another weight, if one is given, and with an error added before any ReLU."""
        y: torch.Tensor = self.apply(self.x, self.weight if weight is None else weight, self.bias) + error
        return y.relu() if "relu" in self.name else y

    def apply(self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> Any:
        """The call's product, with its strides and padding, of other tensors."""
        if self.is_linear:
            return F.linear(x, weight, bias)
        if x.dim() < weight.dim():  # One dimension is packed as two.
            return self.apply(x.unsqueeze(2), weight, bias).squeeze(2)
        p = self.packed
        return torch.convolution(
            x,
            weight,
            bias,
            p.stride(),
            p.padding(),
            p.dilation(),
            p.transpose(),
            p.output_padding(),
            p.groups(),
        )
