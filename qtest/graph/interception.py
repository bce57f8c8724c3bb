"""Stands between a model and the kernels that it calls, whether it is FX, eager or TorchScript."""

from typing import Any

from torch import nn

from qtest.graph.calls import Call, Dispatching, Execute


def intercepting(execute: Execute) -> Dispatching:
    """A context in which `execute` gives the result of every operator."""
    return Dispatching(execute, layer=str)


class Intercepted(nn.Module):
    """A model whose operators go through `execute`."""

    def __init__(self, model: nn.Module, execute: Execute) -> None:
        super().__init__()
        self.model, self.execute = model, execute

    def forward(self, *inputs: Any) -> Any:
        with intercepting(self.execute):
            return self.model(*inputs)


def operator_of(call: Call) -> str:
    """With its namespace but without its overload, as in `aten::add`."""
    return call.name.partition(".")[0]


def run_with(call: Call, **changes: Any) -> Any:
    """Make the call with some arguments changed."""
    return call.function(**call.named() | changes)
