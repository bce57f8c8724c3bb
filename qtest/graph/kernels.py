"""Which kernels a model really runs.

Watching the dispatcher gives one view of structure for FX graphs, module trees and TorchScript, and
it cannot be fooled by a quantized module that is present but never called.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from qtest.graph.stages import Inputs, fresh, tensors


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


class _Recorder(TorchDispatchMode):
    def __init__(self, inputs: Inputs) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.computed = tensors(inputs)
        self.calls: list[KernelCall] = []
        self.dequantized: torch.Tensor | None = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*_with_tensors_restored(func, args), **(kwargs or {}))
        namespace, _, name = func._schema.name.partition("::")
        if namespace == "quantized" or name in ("quantized_lstm", "quantized_gru"):
            self.calls.append(KernelCall(name, args))
        elif name == "quantize_per_tensor":
            self.calls.append(KernelCall("quantize", args))
        elif name == "dequantize" and self._is_quantized_activation(args[0]):
            self.calls.append(KernelCall("dequantize", args))
            self.dequantized = result
        elif any(tensor is self.dequantized for tensor in tensors(args)):
            self.calls.append(KernelCall("float", args))
            self.dequantized = None
        self.computed += tensors(result)
        return result

    def _is_quantized_activation(self, tensor: torch.Tensor) -> bool:
        """TorchScript also dequantizes constants, such as the weights of a norm."""
        return tensor.is_quantized and any(tensor is other for other in self.computed)


def _with_tensors_restored(func: Any, args: Any) -> list[Any]:
    """A traced constant reaches a dispatch mode as a Python number, which some operators refuse."""
    return [
        torch.tensor(value) if isinstance(value, int | float) and str(formal.type) == "Tensor" else value
        for formal, value in zip(func._schema.arguments, args, strict=False)
    ]


def kernel_calls(model: nn.Module, inputs: Inputs) -> list[KernelCall]:
    """Run the model and list its quantized kernels in order."""
    arguments = fresh(inputs)
    recorder = _Recorder(arguments)
    with torch.no_grad(), recorder:
        model(*arguments)
    return recorder.calls
