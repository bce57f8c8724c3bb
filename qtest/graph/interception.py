"""Stands between a model and the operators that it calls, whether it is FX, eager or TorchScript."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode


@dataclass(frozen=True)
class Call:
    """A call of an operator that has not been made yet. Arguments at their defaults may be absent."""

    operator: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    @property
    def name(self) -> str:
        """Such as `aten::add` or `quantized::linear`."""
        return str(self.operator._schema.name)

    def __getitem__(self, name: str) -> Any:
        return self._by_name()[name]

    def run(self, **changes: Any) -> Any:
        """Make the call, with any arguments changed by name."""
        if changes:
            return self.operator(**self._by_name() | changes)
        return self.operator(*self.arguments, **self.keywords)

    def _by_name(self) -> dict[str, Any]:
        formals = self.operator._schema.arguments
        defaults = {formal.name: formal.default_value for formal in formals if formal.has_default_value()}
        positional = {formal.name: value for formal, value in zip(formals, self.arguments, strict=False)}
        return defaults | positional | self.keywords


Handler = Callable[[Call], Any]


class Interception(TorchDispatchMode):
    """Within this context, `handle` gives the result of every operator."""

    def __init__(self, handle: Handler) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.handle = handle

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Nothing here is compiled, and asking would import the compiler.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.handle(Call(func, _with_tensors_restored(func, args), kwargs or {}))


def _with_tensors_restored(operator: Any, arguments: Any) -> tuple[Any, ...]:
    """A traced constant reaches a dispatch mode as a Python number, which some operators refuse."""
    return tuple(
        torch.tensor(value) if isinstance(value, int | float) and str(formal.type) == "Tensor" else value
        for formal, value in zip(operator._schema.arguments, arguments, strict=False)
    )


class Intercepted(nn.Module):
    """A model whose operators go through `handle`."""

    def __init__(self, model: nn.Module, handle: Handler) -> None:
        super().__init__()
        self.model, self.handle = model, handle

    def forward(self, *inputs: Any) -> Any:
        with Interception(self.handle):
            return self.model(*inputs)
