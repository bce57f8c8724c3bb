"""The ways in which the same values can lie in memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from qtest.operators.tensors import Array, Quantized, Tensor


@dataclass(frozen=True)
class Layout:
    """``store`` arranges the values in a dense array, and the source ``view`` gets them back from it.

    ``holds`` gives the nearest values that can lie in this way.
    """

    fits: Callable[[Tensor], bool]
    store: Callable[[Array], Array]
    view: str
    holds: Callable[[Array], Array] = lambda values: values


def _channel_axis(tensor: Tensor) -> int | None:
    """Torch cannot permute a per-channel tensor, and slicing its axis would slice its scales."""
    return tensor.axis % tensor.ndim if isinstance(tensor, Quantized) and tensor.axis is not None else None


def _can_slice(tensor: Tensor, axis: int) -> bool:
    """Any slice of a tensor with a single channel comes back quantized per tensor."""
    channels = _channel_axis(tensor)
    return channels is None or (channels != axis and tensor.shape[channels] > 1)


def _decoys(values: Array) -> Array:
    """Values for the gaps: valid wherever the real ones are, and different from their neighbours."""
    return np.roll(values, 1)


def _interleaved(values: Array) -> Array:
    return np.stack([values, _decoys(values)], axis=-1).reshape(*values.shape[:-1], 2 * values.shape[-1])


LAYOUTS = {
    "contiguous": Layout(lambda tensor: True, lambda values: values, ""),
    "channels_last": Layout(
        lambda tensor: tensor.ndim == 4,
        lambda values: values,
        ".contiguous(memory_format=torch.channels_last)",
    ),
    "channels_last_3d": Layout(
        lambda tensor: tensor.ndim == 5,
        lambda values: values,
        ".contiguous(memory_format=torch.channels_last_3d)",
    ),
    "transposed": Layout(
        lambda tensor: tensor.ndim >= 2 and _channel_axis(tensor) is None,
        lambda values: values.swapaxes(-1, -2),
        ".transpose(-1, -2)",
    ),
    "strided": Layout(
        lambda tensor: tensor.ndim >= 1 and _can_slice(tensor, tensor.ndim - 1),
        _interleaved,
        "[..., ::2]",
    ),
    "offset": Layout(
        lambda tensor: tensor.ndim >= 1 and tensor.shape[0] > 0 and _can_slice(tensor, 0),
        lambda values: np.concatenate([_decoys(values)[:1], values]),
        "[1:]",
    ),
    "expanded": Layout(
        lambda tensor: tensor.ndim >= 1 and tensor.shape[0] > 1 and _channel_axis(tensor) is None,
        lambda values: values[:1],
        ".expand({shape})",
        lambda values: values[:1].repeat(len(values), axis=0),
    ),
}
OPTIONAL_LAYOUTS = ("expanded",)
"""These change a sample's values, so a record has to ask for them."""
UNUSUAL_LAYOUTS = tuple(name for name in LAYOUTS if name not in ("contiguous", *OPTIONAL_LAYOUTS))


def is_scattered(tensor: Tensor | None) -> bool:
    """Whether its strides are those of neither a contiguous nor a channels-last tensor."""
    return tensor is not None and tensor.layout in ("transposed", "strided")


def read_as_dense(tensor: Tensor) -> Tensor:
    """What a kernel sees if it takes the memory of a scattered tensor for a contiguous one."""
    if not is_scattered(tensor):
        return tensor
    return replace(tensor, values=memory_of(tensor)[: tensor.values.size].reshape(tensor.shape))


def memory_of(tensor: Tensor) -> Array:
    """The elements as they lie in memory from the tensor's first on, gaps included."""
    if tensor.layout.startswith("channels_last"):
        return np.moveaxis(tensor.values, 1, -1).ravel()
    return (LAYOUTS[tensor.layout].store(tensor.values) if is_scattered(tensor) else tensor.values).ravel()


def written_as_dense(values: Array, target: Tensor, untouched: ArrayLike) -> Array:
    """What ``target`` shows once a kernel has filled the start of its memory with ``values``."""
    order = np.arange(target.values.size)
    if target.layout == "strided":
        places = 2 * order
    else:
        places = np.argsort(memory_of(replace(target, values=order.reshape(target.shape))))
    places = places.reshape(target.shape)
    return np.where(places < order.size, np.ravel(values).take(places, mode="clip"), untouched)
