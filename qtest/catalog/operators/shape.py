"""Views and rearrangements, which move the stored integers and keep their qparams."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qtest.catalog.operators.builders.common import moved, moving, sampler, torch_dtype
from qtest.operators import Arguments, Array, Draw, Operator, Quantized, Refused
from qtest.operators.layouts import LAYOUTS
from qtest.reference import resampling

SQUEEZABLE = (1, 3, 1, 5, 1)


def by_numpy(move: Callable[..., Any]) -> Callable[..., Quantized]:
    """The reference that does ``move`` to the integers of ``x``."""
    return lambda x, **given: moved(x, lambda values: move(values, **given))


def strided(x: Quantized, size: list[int], stride: list[int], offset: int = 0) -> Quantized:
    """The elements of the storage of ``x`` that these strides reach."""
    stored = (
        np.moveaxis(x.values, 1, -1) if x.layout == "channels_last" else LAYOUTS[x.layout].store(x.values)
    )
    return replace(x, values=stored.ravel()[offset + np.tensordot(stride, np.indices(size), 1)])


def squeezed(x: Quantized, dims: Sequence[int]) -> Quantized | Refused:
    """The channel axis keeps its meaning as its number changes, and cannot be squeezed away."""
    gone = tuple(dim % x.ndim for dim in dims if x.shape[dim] == 1)
    if x.axis in gone:
        return Refused()
    axis = None if x.axis is None else x.axis - sum(dim < x.axis for dim in gone)
    return replace(x, values=x.values.squeeze(gone), axis=axis)


def squeezing(name: str, reference: Callable[..., Any], *dims: Any) -> Operator:
    usual = {"dim": dims[0]} if dims else {}
    return moving(
        name,
        f"x.squeeze({', '.join(usual)})",
        reference,
        usual,
        variants=[
            {"sizes": SQUEEZABLE, "channel_axis": axis, **changed}
            for axis in (None, 1, 2, 3)
            for changed in [{"dim": dim} for dim in dims] or [{}]
        ],
    )


def unsqueezed(x: Quantized, dim: int) -> Quantized:
    axis = None if x.axis is None else x.axis + (dim % (x.ndim + 1) <= x.axis)
    return replace(x, values=np.expand_dims(x.values, dim), axis=axis)


def reshaped(x: Quantized, size: list[int]) -> Quantized | Refused:
    """Per-channel scales would belong to other elements in another shape."""
    return Refused() if x.axis is not None else moved(x, lambda values: values.reshape(size))


def view_sample(draw: Draw, channel_axis: int | None = None) -> Arguments:
    """Splitting a dimension needs no copy in any layout."""
    batch, channels, *spatial = draw.shape(4)
    return {
        "x": draw.quantized((batch, 3 * channels, *spatial), axis=channel_axis),
        "size": [batch, channels, 3, *spatial],
    }


def reshape_sample(draw: Draw) -> Arguments:
    x = draw.quantized(draw.shape(4))
    return {"x": x, "size": [x.shape[3], x.shape[0] * x.shape[1], x.shape[2]]}


def slicing_sampler(**usual: Any) -> Callable[..., Arguments]:
    """A per-channel tensor keeps several channels, as torch quantizes a slice with one per tensor."""

    def sample(draw: Draw, channel_axis: int | None = None, **changed: Any) -> Arguments:
        sizes = None if channel_axis is None else (2, 5, 3, 4)
        return sampler(**usual)(draw, channel_axis=channel_axis, sizes=sizes, **changed)

    return sample


def sliced(x: Quantized, dim: int, start: int, step: int) -> Quantized:
    kept = np.arange(x.shape[dim])[start::step]
    if x.axis == dim:
        x = replace(x, scale=x.scale[kept], zero_point=x.zero_point[kept])
    return moved(x, lambda values: values.take(kept, dim))


def selected(x: Quantized, dim: int, index: int) -> Quantized:
    """One channel of a per-channel tensor is a per-tensor one."""
    if x.axis == dim:
        x = replace(x, scale=x.scale[index], zero_point=x.zero_point[index], axis=None)
    elif x.axis is not None:
        x = replace(x, axis=x.axis - (dim < x.axis))
    return moved(x, lambda values: values.take(index, dim))


def unfolded(values: Array, dim: int, size: int, step: int) -> Array:
    starts = range(0, values.shape[dim] - size + 1, step)
    return sliding_window_view(values, size, dim).take(starts, dim % values.ndim)


def shuffle_sample(draw: Draw, groups: int = 3) -> Arguments:
    batch, channels, *spatial = draw.shape(4)
    return {"x": draw.quantized((batch, channels * groups, *spatial)), "groups": groups}


CHANNEL_AXES: list[Arguments] = [{"channel_axis": axis} for axis in (0, 1, 2)]
FIXED: Arguments = {"sizes": (2, 3, 4, 5)}
STRIDES = {"size": [3, 2, 7], "stride": [20, 1, 3]}
BAD_DIM: Arguments = {"dim out of range": {"dim": 5}}


def over_storage(name: str, call: str, usual: Arguments, **fields: Any) -> Operator:
    """These address the storage itself, so the input is of a known size and starts where its storage does."""
    sample = partial(sampler(**usual), **FIXED)
    return moving(name, call, strided, without=("offset",), sample=sample, **fields)


OPERATORS = [
    moving(
        "aten::view",
        "x.view(size)",
        reshaped,
        sample=view_sample,
        variants=[{"channel_axis": 1}],
        invalid={"another number of elements": {"size": [11]}, "a dtype": {"size": torch_dtype("qint8")}},
    ),
    moving(
        "Tensor.reshape",
        "x.reshape(size)",
        reshaped,
        sample=reshape_sample,
        invalid={"another number of elements": {"size": [11]}},
    ),
    over_storage("aten::_reshape_alias", "torch.ops.aten._reshape_alias(x, size, stride)", STRIDES),
    over_storage(
        "aten::as_strided",
        "x.as_strided(size, stride, offset)",
        {**STRIDES, "offset": 9},
        invalid={"beyond the storage": {"offset": 100}, "negative stride": {"stride": [1, -1, 1]}},
    ),
    squeezing("aten::squeeze", lambda x: squeezed(x, range(x.ndim))),
    squeezing("aten::squeeze.dim", lambda x, dim: squeezed(x, [dim]), 2, -1, 0, 1),
    squeezing("aten::squeeze.dims", lambda x, dim: squeezed(x, dim), [0, 2], [-1, 1]),
    moving(
        "aten::unsqueeze",
        "x.unsqueeze(dim)",
        unsqueezed,
        {"dim": 1},
        variants=[*CHANNEL_AXES, {"dim": -1}, {"dim": -4, "channel_axis": 1}, {"ndim": 0, "dim": 0}],
        invalid=BAD_DIM,
    ),
    moving(
        "aten::unfold",
        "x.unfold(dim, size, step)",
        by_numpy(unfolded),
        {"dim": 1, "size": 1, "step": 2},
        variants=[{**FIXED, "size": 2, "step": 1}, {**FIXED, "dim": -1, "size": 3}],
        invalid={**BAD_DIM, "window too long": {"size": 20}, "zero step": {"step": 0}},
    ),
    moving(
        "aten::flip",
        "x.flip(dims)",
        by_numpy(lambda values, dims: np.flip(values, dims)),
        {"dims": [1, 3]},
        variants=[{"dims": dims} for dims in ([], [0], [-1], [0, 1, 2, 3])],
        invalid={"dim out of range": {"dims": [4]}, "repeated dim": {"dims": [1, 1]}},
    ),
    moving(
        "aten::channel_shuffle",
        "torch.channel_shuffle(x, groups)",
        by_numpy(resampling.channel_shuffle),
        sample=shuffle_sample,
        dtypes=("quint8",),
        variants=[{"groups": groups} for groups in (1, 2, 4, 5)],
        invalid={"groups do not divide the channels": {"groups": 4}, "no groups": {"groups": 0}},
    ),
    moving(
        "Tensor.slice",
        "torch.ops.aten.slice(x, dim, start, None, step)",
        sliced,
        sample=slicing_sampler(dim=1, start=1, step=2),
        variants=[*CHANNEL_AXES, {"dim": 3, "step": 1}, {"start": -2}],
    ),
    moving(
        "Tensor.select",
        "x.select(dim, index)",
        selected,
        sample=slicing_sampler(dim=1, index=-1),
        variants=[*CHANNEL_AXES, {"dim": 3, "index": 0}],
        invalid={"index out of range": {"index": 19}},
    ),
    moving("Tensor.permute", "x.permute(2, 0, 3, 1)", by_numpy(lambda values: values.transpose(2, 0, 3, 1))),
    moving(
        "Tensor.repeat", "x.repeat(2, 1, 1, 1, 3)", by_numpy(lambda values: np.tile(values, (2, 1, 1, 1, 3)))
    ),
    moving("Tensor.expand", "x.expand(3, *x.shape)", by_numpy(lambda values: np.stack([values] * 3))),
]
