"""Making, inspecting, copying and saving quantized tensors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import (
    QUANTIZED,
    RANKS,
    float32_error,
    moved,
    moving,
    on_grid_of,
    reach,
    resized,
    sampler,
    torch_dtype,
)
from qtest.catalog.operators.quantize import unquantized
from qtest.catalog.operators.shape import CHANNEL_AXES, FIXED, STRIDES, strided
from qtest.operators import (
    UNUSUAL_LAYOUTS,
    Arguments,
    Close,
    Draw,
    Operator,
    Quantized,
    Refused,
    Rounded,
    Source,
    Tensor,
)
from qtest.operators.tensors import STORAGE

CONTIGUOUS, CHANNELS_LAST = Source("torch.contiguous_format"), Source("torch.channels_last")
FORMATS: list[Arguments] = [
    {"form": CONTIGUOUS},
    {"channel_axis": 1},
    {"channel_axis": 0, "form": CONTIGUOUS},
]


def getter(
    name: str,
    of_per_tensor: Callable[[Quantized], Any] | None,
    of_per_channel: Callable[[Quantized], Any] | None,
) -> Operator:
    """A method that describes a tensor. It refuses the scheme for which it has no answer."""

    def reference(x: Quantized) -> Any:
        answer = of_per_tensor if x.axis is None else of_per_channel
        return answer(x) if answer else Refused()

    sample = partial(sampler(), channel_axis=None if of_per_tensor else 1)
    return moving(
        f"aten::{name}",
        f"x.{name}()",
        reference,
        sample=sample,
        variants=[*CHANNEL_AXES, {"channel_axis": None}],
    )


def integers(x: Quantized) -> Tensor:
    return Tensor(x.values, STORAGE[x.dtype])


def in_format(name: str, expression: str, reference: Callable[..., Any], **fields: Any) -> Operator:
    """``expression`` makes a tensor of its own, in the memory format ``form``."""
    return moving(
        name,
        f"y = {expression}\n"
        "y, y.is_contiguous(memory_format=form), y.numel() > 0 and y.data_ptr() == x.data_ptr()",
        lambda x, form, **given: [reference(x, **given), True, False],
        {"form": CHANNELS_LAST},
        **{"variants": FORMATS, **fields},
    )


def uninitialized(x: Quantized) -> Rounded:
    return on_grid_of(x, np.zeros(x.shape), tolerance=np.inf)


def copy_sample(draw: Draw, channel_axis: int | None = None, source: str = "quantized") -> Arguments:
    floats, x = unquantized(draw, axis=channel_axis)
    y = (
        floats
        if source == "float"
        else draw.quantized(x.shape[-1:] if source == "row" else x.shape, axis=channel_axis)
    )
    return {"x": x, "y": y}


def copy_reference(x: Quantized, y: Tensor) -> list[Quantized | Rounded]:
    """A quantized source brings its own qparams along."""
    if isinstance(y, Quantized):
        return [moved(y, lambda values: np.broadcast_to(values, x.shape))] * 2
    return [on_grid_of(x, y.real, error=float32_error(np.abs(y.real) + reach(x)))] * 2


def resize_sample(draw: Draw, extra: int = 0) -> Arguments:
    x = draw.quantized(draw.shape(4))
    return {"x": x, "size": [x.shape[0] * x.shape[1] * x.shape[2] + extra, x.shape[3]]}


def resize_reference(x: Quantized, size: list[int]) -> list[Rounded]:
    """The elements that fit are kept, and further ones are undefined."""
    kept = np.arange(np.prod(size)).reshape(size) < x.values.size
    return [on_grid_of(x, np.resize(x.real, size), tolerance=np.where(kept, 0.01, np.inf))] * 2


def set_reference(x: Quantized, source: Quantized, **view: Any) -> list[Quantized]:
    return [replace(x, values=strided(source, **view).values)] * 2


def shell_sample(draw: Draw, form: Source = CHANNELS_LAST) -> Arguments:
    return {"size": list(draw.shape(4)), "dtype": torch_dtype(draw.dtype), "form": form}


SAVED = """\
import io
file = io.BytesIO()
torch.save(x, file)
torch.load(io.BytesIO(file.getvalue()))"""

OPERATORS = [
    getter("int_repr", integers, integers),
    getter("q_scale", lambda x: x.scale, None),
    getter("q_zero_point", lambda x: x.zero_point, None),
    getter("q_per_channel_scales", None, lambda x: Tensor(x.scale, "float64")),
    getter("q_per_channel_zero_points", None, lambda x: Tensor(x.zero_point, "int64")),
    getter("q_per_channel_axis", None, lambda x: x.axis),
    getter(
        "qscheme", lambda x: Source("torch.per_tensor_affine"), lambda x: Source("torch.per_channel_affine")
    ),
    in_format("aten::clone", "x.clone(memory_format=form)", lambda x: x),
    in_format("Tensor.to", "x.to('cpu', copy=True, memory_format=form)", lambda x: x),
    in_format("aten::empty_like", "torch.empty_like(x, memory_format=form)", uninitialized),
    moving(
        "aten::empty_quantized",
        "torch.empty_quantized([*x.shape, 3], x, memory_format=form)",
        lambda x, form: uninitialized(moved(x, lambda values: np.stack([values] * 3, -1))),
        {"form": None},
        variants=[*CHANNEL_AXES, {"form": CONTIGUOUS}],
    ),
    in_format(
        "aten::_empty_affine_quantized",
        "torch._empty_affine_quantized(x.shape, scale=x.q_scale(), zero_point=x.q_zero_point(), "
        "dtype=x.dtype, memory_format=form)",
        uninitialized,
        variants=FORMATS[:1],
    ),
    in_format(
        "aten::_empty_per_channel_affine_quantized",
        "torch._empty_per_channel_affine_quantized(x.shape, scales=x.q_per_channel_scales(), "
        "zero_points=x.q_per_channel_zero_points(), axis=x.q_per_channel_axis(), "
        "dtype=x.dtype, memory_format=form)",
        uninitialized,
        sample=partial(sampler(form=CHANNELS_LAST), channel_axis=2),
    ),
    moving(
        "aten::empty.memory_format",
        "y = torch.empty(size, dtype=dtype, memory_format=form)\n"
        "y.shape, y.dtype, y.is_quantized, y.is_contiguous(memory_format=form)",
        lambda size, dtype, form: [size, dtype, True, True],
        sample=shell_sample,
        variants=FORMATS[:1],
        invalid={"negative size": {"size": [1, 1, 1, -1]}},
    ),
    # Its kernel exists only to say that it is not supported.
    moving(
        "aten::empty_strided",
        "torch.empty_strided(size, [1] * 4, dtype=dtype)",
        lambda **_: Refused(),
        sample=shell_sample,
    ),
    moving("Tensor.contiguous", "x.contiguous()", lambda x: x, variants=CHANNEL_AXES),
    moving("Tensor.deepcopy", "import copy\ncopy.deepcopy(x)", lambda x: x, variants=[*RANKS, *CHANNEL_AXES]),
    moving("Tensor.save", SAVED, lambda x: x, variants=[*RANKS, *CHANNEL_AXES]),
    moving(
        "Tensor.item",
        "x.item()",
        lambda x: Close(x.real, float32_error(reach(x)), None),
        sample=partial(sampler(), ndim=0),
    ),
    Operator(
        name="Tensor.copy_",
        call="x.copy_(y), x",
        sample=copy_sample,
        reference=copy_reference,
        dtypes=QUANTIZED,
        variants=[
            {"source": "row"},
            {"source": "float"},
            {"channel_axis": 1},
            {"channel_axis": 1, "source": "float"},
        ],
        invalid={
            "shapes differ": resized("y", 1),
            "dtypes differ": lambda good: {"y": replace(good["y"], dtype="qint32")},
        },
        writes=("x",),
    ),
    moving(
        "aten::resize_",
        "x.resize_(size), x",
        resize_reference,
        without=[layout for layout in UNUSUAL_LAYOUTS if layout != "offset"],
        sample=resize_sample,
        variants=[{"extra": 9}],
        invalid={"negative size": {"size": [-1]}},
        writes=("x",),
    ),
    moving(
        "aten::set_.source_Storage_storage_offset",
        "x.set_(source.untyped_storage(), offset, size, stride), x",
        set_reference,
        sample=lambda draw: {
            "source": draw.quantized(FIXED["sizes"]),
            "x": draw.quantized((2,)),
            **STRIDES,
            "offset": 9,
        },
        invalid={"beyond the storage": {"offset": 100}, "negative offset": {"offset": -1}},
        writes=("x",),
    ),
]
