"""Which kernels a model really runs.

Watching the dispatcher gives one view of structure for FX graphs, module trees and TorchScript, and
it cannot be fooled by a quantized module that is present but never called.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from qtest.graph.calls import Call
from qtest.graph.interception import Intercepted, intercepting, operator_of
from qtest.graph.stages import Inputs, fresh, run, tensors


@dataclass(frozen=True)
class KernelCall:
    """A call and its arguments.

    The name is that of a `quantized::` operator or a quantized RNN, or `quantize`, or `dequantize`,
    or `float` for whatever first computes with the tensor that was dequantized last.
    """

    name: str
    arguments: tuple[Any, ...]

    @property
    def operand(self) -> Any:
        return self.arguments[0]


class _Recorder:
    def __init__(self, inputs: Inputs) -> None:
        self.computed = tensors(inputs)
        self.calls: list[KernelCall] = []
        self.dequantized: torch.Tensor | None = None

    def record(self, call: Call) -> Any:
        result, arguments = call.run(), call.args
        namespace, _, name = operator_of(call).partition("::")
        if namespace == "quantized" or name in ("quantized_lstm", "quantized_gru"):
            self.calls.append(KernelCall(name, arguments))
        elif name == "quantize_per_tensor":
            self.calls.append(KernelCall("quantize", arguments))
        elif name == "dequantize" and self._is_quantized_activation(arguments[0]):
            self.calls.append(KernelCall("dequantize", arguments))
            self.dequantized = result
        elif any(tensor is self.dequantized for tensor in tensors(arguments)):
            self.calls.append(KernelCall("float", arguments))
            self.dequantized = None
        self.computed += tensors(result)
        return result

    def _is_quantized_activation(self, tensor: torch.Tensor) -> bool:
        """TorchScript also dequantizes constants, such as the weights of a norm."""
        return tensor.is_quantized and any(tensor is other for other in self.computed)


def kernel_calls(model: nn.Module, inputs: Inputs) -> list[KernelCall]:
    """Run the model and list its quantized kernels in order."""
    arguments = fresh(inputs)
    recorder = _Recorder(arguments)
    with torch.no_grad(), intercepting(recorder.record):
        model(*arguments)
    return recorder.calls


def operators_run(model: nn.Module, inputs: Inputs) -> set[str]:
    """Run the model and name all its operators, as in `aten::convolution`."""
    names = set()

    def record(call: Call) -> Any:
        names.add(operator_of(call))
        return call.run()

    run(Intercepted(model, record), inputs)
    return names
