"""Wrong kernels, and their registration at the dispatcher in place of the right ones."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

Arguments = dict[str, Any]
Kernel = Callable[[Arguments], Any]

DISPATCH_KEYS = ("QuantizedCPU", "CPU", "MkldnnCPU", "CompositeImplicitAutograd", "CompositeExplicitAutograd")
VECTOR = 16


@dataclass(frozen=True)
class Fault:
    """``wrong`` gets the right kernel and the arguments by name."""

    kind: str
    overload: Any
    detail: str
    wrong: Callable[[Kernel, Arguments], Any]

    def __str__(self) -> str:
        return f"{self.overload.name()}: {self.kind} {self.detail}".rstrip()

    def install(self, engine: str) -> torch.library.Library:
        """Makes the overload wrong on one engine, for as long as the returned library lives."""
        schema = self.overload._schema
        library = torch.library.Library(self.overload.namespace, "IMPL")
        busy = []

        def kernel(right: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
            if busy or torch.backends.quantized.engine != engine:
                return right.call_boxed(keys, *args, **kwargs)
            busy.append(True)  # Spoiling a result calls kernels too.
            try:
                return self.wrong(lambda given: right.call_boxed(keys, **given), named(schema, args, kwargs))
            finally:
                busy.clear()

        for key in _keys(self.overload):
            right = torch.library.get_kernel(
                self.overload, torch._C._dispatch_key_parse("CPU" if key.startswith("Composite") else key)
            )
            library.impl(self.overload, partial(kernel, right), key, with_keyset=True, allow_override=True)
        return library


def _keys(overload: Any) -> list[str]:
    """Of an aten operator only the most quantized kernel is replaced, since the tests use the others too."""
    keys = [
        key for key in DISPATCH_KEYS if torch._C._dispatch_has_kernel_for_dispatch_key(overload.name(), key)
    ]
    return keys[:1] if overload.namespace == "aten" else keys


def named(schema: Any, args: Any, kwargs: Arguments) -> Arguments:
    return {**dict(zip((argument.name for argument in schema.arguments), args, strict=False)), **kwargs}


def faults_for(overload: Any, arguments: Arguments, result: Any) -> Iterator[Fault]:
    """Every fault that fits the overload, going by one of its calls."""
    tensors = list(filter(_is_readable, tree_leaves(result)))
    if tensors:
        yield Fault("one step off", overload, "", partial(_biased, slice(None), lambda _: True))
        yield Fault("one element off", overload, "", partial(_biased, slice(1), lambda _: True))
    if any(tensor.numel() > VECTOR for tensor in tensors):
        yield Fault("vector tail", overload, "", partial(_biased, "tail", lambda _: True))
    for name, value in arguments.items():
        for layout, applies in _layouts(value):
            wrong = partial(_biased, slice(None), partial(_has_layout, name, applies))
            yield Fault(
                "one layout",
                overload,
                f"({layout} {name})",
                wrong if tensors else partial(_misread, name, applies),
            )
    for argument in overload._schema.arguments:
        for neutral in _neutral_values(argument):
            yield Fault(
                "ignored argument",
                overload,
                f"({argument.name})",
                partial(_ignoring, argument.name, neutral),
            )


def _is_readable(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not value.is_mkldnn


def _layouts(value: Any) -> Iterator[tuple[str, Callable[[torch.Tensor], bool]]]:
    if not _is_readable(value) or value.numel() < 2:
        return
    yield "non-contiguous", lambda tensor: not tensor.is_contiguous()
    if value.ndim == 4:
        yield (
            "channels-last",
            lambda x: not x.is_contiguous() and x.is_contiguous(memory_format=torch.channels_last),
        )


def _has_layout(name: str, applies: Callable[[torch.Tensor], bool], arguments: Arguments) -> bool:
    return arguments.get(name) is not None and applies(arguments[name])


def _neutral_values(argument: Any) -> list[Any]:
    """What a kernel that forgot this argument would go by, if anything."""
    if argument.has_default_value():
        return [argument.default_value]
    if isinstance(argument.type, torch.OptionalType):
        return [None]
    return [0] if "zero_point" in argument.name and str(argument.type) == "int" else []


def _ignoring(name: str, neutral: Any, right: Kernel, arguments: Arguments) -> Any:
    return right({**arguments, name: neutral})


def _misread(name: str, applies: Callable[[torch.Tensor], bool], right: Kernel, arguments: Arguments) -> Any:
    """For a kernel that returns no tensor, such as one that packs a weight."""
    if _has_layout(name, applies, arguments):
        arguments = {**arguments, name: _one_step_up(arguments[name], slice(None))}
    return right(arguments)


def _biased(
    where: slice | str, when: Callable[[Arguments], bool], right: Kernel, arguments: Arguments
) -> Any:
    applies, result = when(arguments), right(arguments)

    def spoil(value: Any) -> Any:
        if not applies or not _is_readable(value) or not value.numel():
            return value
        wrong = _one_step_up(value, where)
        return value.copy_(wrong) if any(value is given for given in arguments.values()) else wrong

    return tree_map(spoil, result)


def _one_step_up(tensor: torch.Tensor, where: slice | str) -> torch.Tensor:
    """A step of a float tensor is that of an 8-bit grid over its range. The highest integer steps down."""
    values = (tensor.int_repr() if tensor.is_quantized else tensor).clone(
        memory_format=torch.contiguous_format
    )
    flat = values.view(-1)
    whole = len(flat) // VECTOR * VECTOR
    part = flat[slice(whole or len(flat), None) if isinstance(where, str) else where]
    if values.dtype == torch.bool:
        part.logical_not_()
    elif values.is_floating_point():
        part.copy_(part.double() + flat.double().nan_to_num(0, 0, 0).abs().max() / 127)
    else:
        part.copy_(torch.where(part == torch.iinfo(part.dtype).max, part - 1, part + 1))
    return _quantized_like(tensor, values) if tensor.is_quantized else values


def _quantized_like(tensor: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    if tensor.qscheme() == torch.per_tensor_affine:
        return torch._make_per_tensor_quantized_tensor(values, tensor.q_scale(), tensor.q_zero_point())
    qparams = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points(), tensor.q_per_channel_axis()
    return torch._make_per_channel_quantized_tensor(values, *qparams)
