"""The grids that a model's activations and weights are rounded to, however its flow stores them."""

import re
from dataclasses import dataclass
from typing import Any

import torch

from qtest.graph.calls import Call

_STORAGE = {torch.quint8: torch.uint8, torch.qint8: torch.int8, torch.qint32: torch.int32}
_CONVERSIONS = re.compile(r"(de)?quantize($|_per_|_affine)|_?fake_quant|fused_moving_avg_obs_fake_quant")


@dataclass(frozen=True, eq=False)
class Grid:
    """The points `(integer - zero_point) * scale`, from `lowest` to `highest` integer.

    The scale and the zero point broadcast against the tensor.
    """

    scale: torch.Tensor
    zero_point: torch.Tensor
    lowest: int
    highest: int

    def clip(self, real: torch.Tensor) -> torch.Tensor:
        return real.clamp(self.real(self.lowest), self.real(self.highest))

    def integers(self, real: torch.Tensor) -> torch.Tensor:
        return ((real / self.scale).round() + self.zero_point).clamp(self.lowest, self.highest)

    def real(self, integers: torch.Tensor | int) -> torch.Tensor:
        return (integers - self.zero_point) * self.scale

    def round(self, real: torch.Tensor) -> torch.Tensor:
        return self.real(self.integers(real))

    def store(self, real: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
        """The values on this grid, held as `like` holds them: quantized, as integers or as floats."""
        if like.is_floating_point():
            return torch.empty_like(like).copy_(self.round(real))
        if not like.is_quantized:
            return torch.empty_like(like).copy_(self.integers(real))
        integers = like.int_repr().copy_(self.integers(real))
        return torch._make_per_tensor_quantized_tensor(integers, like.q_scale(), like.q_zero_point())


def is_conversion(call: Call) -> bool:
    """Whether the call only rounds its first argument, or changes how that is stored."""
    return _CONVERSIONS.match(call.operator) is not None


def grid_of(tensor: torch.Tensor) -> Grid:
    """Of a quantized tensor."""
    bits = {torch.quint4x2: 4, torch.quint2x4: 2}.get(tensor.dtype)
    limits = (0, 2**bits - 1) if bits else _limits(_STORAGE[tensor.dtype])
    if tensor.qscheme() == torch.per_tensor_affine:
        return Grid(torch.tensor(tensor.q_scale()), torch.tensor(float(tensor.q_zero_point())), *limits)
    scale, zero_point = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
    axis = tensor.q_per_channel_axis()
    return Grid(_along(scale, axis, tensor), _along(zero_point, axis, tensor), *limits)


def result_grid(call: Call, result: torch.Tensor) -> Grid | None:
    """The grid that a call leaves its result on, if it has one scale in all or one for each channel."""
    if result.is_quantized:
        return grid_of(result)
    if call.operator == "dequantize" and call.args[0].is_quantized:
        return grid_of(call.args[0])
    is_onednn = call.name.startswith("onednn::") and result.dtype in (torch.uint8, torch.int8)
    if not (is_onednn or is_conversion(call)):
        return None
    named = call.named()
    scale, zero_point = (
        _first(named, f"output_{name}", name, f"{name}s") for name in ("scale", "zero_point")
    )
    axis = _first(named, "axis", "ch_axis")
    if scale is None or (axis is None and torch.as_tensor(scale).numel() > 1):
        return None
    limits = _limits(result.dtype) if is_onednn else (_first(named, "quant_min"), _first(named, "quant_max"))
    if None in limits:
        return None
    zero_point = 0 if zero_point is None else zero_point
    return Grid(_along(scale, axis, result), _along(zero_point, axis, result), *map(int, limits))


def torchao_grid(weight: Any) -> Grid | None:
    """Of an integer weight of torchao's, unless a factor has been moved from it to the input."""
    is_integer = type(weight).__name__ in ("Int8Tensor", "IntxUnpackedToInt8Tensor")
    if not is_integer or getattr(weight, "act_pre_scale", None) is not None:
        return None

    def spread(values: torch.Tensor) -> torch.Tensor:
        values = values.reshape(
            [whole // size for whole, size in zip(weight.shape, weight.block_size, strict=True)]
        )
        for dim, size in enumerate(weight.block_size):
            values = values.repeat_interleave(size, dim) if size < weight.shape[dim] else values
        return values.float()

    zero_point = torch.zeros(()) if weight.zero_point is None else spread(weight.zero_point)
    return Grid(spread(weight.scale), zero_point, int(weight.qdata.min()), int(weight.qdata.max()))


def dynamic_grid(real: torch.Tensor, highest: int) -> Grid:
    """The grid that a dynamic kernel fits to its input."""
    low, high = real.min().clamp(max=0), real.max().clamp(min=0)
    scale = ((high - low) / highest).clamp(min=torch.finfo(torch.float32).tiny)
    return Grid(scale.float(), (-low / scale).round().float(), 0, highest)


def unpacked(packed: Any) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The weight and bias of a packed linear layer, convolution or embedding."""
    if "Embedding" in packed._type().qualified_name():
        return torch.ops.quantized.embedding_bag_unpack(packed), None
    weight, bias = packed.unpack()[:2]
    return weight, bias


def _limits(dtype: torch.dtype) -> tuple[int, int]:
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max


def _first(named: dict[str, Any], *names: str) -> Any:
    return next((named[name] for name in names if name in named), None)


def _along(parameter: Any, axis: int | None, tensor: torch.Tensor) -> torch.Tensor:
    values = torch.as_tensor(parameter).detach().float().clone()
    if axis is None or values.numel() == 1:
        return values.reshape(())
    return values.reshape([-1 if dim == axis % tensor.ndim else 1 for dim in range(tensor.ndim)])
