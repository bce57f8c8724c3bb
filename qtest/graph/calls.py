"""Runs a model of any kind, and hands each of its calls to a function first.

Calls are caught above autograd's decompositions, so that `linear` and `lstm` are one call each. A call on one
of torchao's tensors is caught earlier still, before the tensor takes it apart.
"""

import dataclasses
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from qtest.graph.layer_names import LayerNames

QUANTIZED_DTYPES = (torch.quint8, torch.qint8, torch.qint32, torch.quint4x2, torch.quint2x4)
CODES = (torch.int8, torch.uint8, torch.float8_e4m3fn, torch.float8_e5m2)
"""The ordinary dtypes that quantized values are kept in."""

_QUANTIZED_NAMESPACES = ("quantized", "_quantized", "quantized_decomposed", "onednn", "sparse", "torchao")
_QUANTIZED_ATEN = (
    "aten::quantized_",
    "aten::fake_quantize_",
    "aten::_fake_quantize_",
    "aten::fused_moving_avg_obs_fake_quant",
    "aten::_fused_moving_avg_obs_fq",
    "aten::fbgemm_linear_",
    "aten::_make_per_",
    "aten::_int_mm",
    "aten::_scaled_mm",
    "aten::_weight_int",
    "aten::_dyn_quant_matmul",
)
_DESCRIBING = ("__get__", "dim", "size", "numel", "stride", "is_contiguous", "is_floating_point", "__len__")
LEAVING_TORCH = ("numpy", "tolist", "__array__")


@dataclass(frozen=True)
class Batch:
    """The arguments of one call of a model."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)

    def map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "Batch":
        return Batch(*tree_map_only(torch.Tensor, change, (self.args, self.kwargs)))

    def tensors(self) -> list[torch.Tensor]:
        return tensors_in([self.args, self.kwargs])


def tensors_in(value: Any) -> list[torch.Tensor]:
    """The tensors in any nesting of sequences, mappings and dataclasses, as models take and return them."""
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, Mapping):
        value = list(value.values())
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = [getattr(value, each.name) for each in dataclasses.fields(value)]
    return (
        [tensor for each in value for tensor in tensors_in(each)] if isinstance(value, list | tuple) else []
    )


def is_torchao(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and type(value).__module__.startswith("torchao.")


@dataclass(eq=False)
class Call:
    """`function` is an overload of the dispatcher, or the torch function that got a tensor of torchao's.

    Whoever finds the result wrong leaves the real values that it should have had in `meant`.
    """

    layer: str
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    meant: torch.Tensor | None = None

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    @property
    def is_dispatched(self) -> bool:
        return isinstance(self.function, torch._ops.OpOverload)

    @property
    def name(self) -> str:
        """With namespace and overload, as operator records have it."""
        return str(self.function.name()) if self.is_dispatched else f"aten::{self.function.__name__}"

    @property
    def operator(self) -> str:
        """The name without namespace and overload."""
        return self.name.partition("::")[2].partition(".")[0]

    @property
    def takes_torchao(self) -> bool:
        return any(map(is_torchao, tensors_in([self.args, self.kwargs])))

    @property
    def is_quantized(self) -> bool:
        if self.name.partition("::")[0] in _QUANTIZED_NAMESPACES or self.name.startswith(_QUANTIZED_ATEN):
            return True
        given = tree_leaves((self.args, self.kwargs))
        if not self.name.startswith("aten::") and any(
            getattr(each, "dtype", None) in CODES for each in given
        ):
            return True
        return any(map(_is_quantized, given))

    def named(self) -> dict[str, Any]:
        """The arguments by their names in the schema, with the defaults that the dispatcher leaves out."""
        formals = self.function._schema.arguments if self.is_dispatched else []
        given = dict(zip((formal.name for formal in formals), self.args, strict=False)) | self.kwargs
        return {formal.name: given.get(formal.name, formal.default_value) for formal in formals}

    def written(self) -> list[torch.Tensor]:
        """The tensors that the call may change."""
        if not (self.is_dispatched and self.function._schema.is_mutable):
            return []
        named, formals = self.named(), self.function._schema.arguments
        return tensors_in(
            [named[each.name] for each in formals if each.alias_info and each.alias_info.is_write]
        )


def _is_quantized(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.is_quantized or is_torchao(value)
    if isinstance(value, torch.ScriptObject):
        return value._type().qualified_name().startswith("__torch__.torch.classes.quantized.")
    return isinstance(value, torch.dtype) and value in QUANTIZED_DTYPES


Execute = Callable[[Call], Any]


class Dispatching(TorchDispatchMode):
    """Gives `execute` the calls that reach the dispatcher. `layer` names each from its operator."""

    def __init__(self, execute: Execute, layer: Callable[[str], str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._execute = execute
        self._layer = layer

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Guarding against the compiler would import it, which takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operator, tensor_positions = _signature(func)
        if any(isinstance(args[index], int | float) for index in tensor_positions if index < len(args)):
            args = tuple(
                torch.tensor(value) if index in tensor_positions and isinstance(value, int | float) else value
                for index, value in enumerate(args)
            )
        return self._execute(Call(self._layer(operator), func, args, kwargs or {}))


@cache
def _signature(func: Any) -> tuple[str, tuple[int, ...]]:
    """The operator's name, and where it insists on a tensor: a traced constant reaches a mode as a number."""
    operator = func.overloadpacket.__name__
    if func.namespace == "aten" and torch._C._should_allow_numbers_as_tensors(operator):
        return operator, ()
    formals = enumerate(func._schema.arguments)
    return operator, tuple(index for index, formal in formals if str(formal.type) == "Tensor")


class _Functions(TorchFunctionMode):
    """Its presence also keeps attention layers off their fused path, which would hide their parts."""

    def __init__(self, execute: Execute, layer: Callable[[str], str]) -> None:
        super().__init__()
        self._execute = execute
        self._layer = layer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        on_torchao = name not in _DESCRIBING and any(map(is_torchao, tensors_in([args, kwargs])))
        if not (on_torchao or name in LEAVING_TORCH):
            return func(*args, **kwargs)
        with _disable_current_modes():
            return self._execute(Call(self._layer(name.partition(".")[0]), func, args, kwargs))


def watch(model: nn.Module, batch: Batch, execute: Execute = Call.run) -> Any:
    """Calls the model, whose calls `execute` carries out. Each run draws the same random numbers."""
    layer = LayerNames(model).current
    with (
        torch.random.fork_rng(devices=[]),
        torch.no_grad(),
        torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext(),
        torch.jit.optimized_execution(False),  # type: ignore[attr-defined]
        torch._C._AutoDispatchBelowAutograd(),
    ):
        torch.default_generator.manual_seed(0)
        with _Functions(execute, layer), Dispatching(execute, layer):
            return model(*batch.args, **batch.kwargs)
