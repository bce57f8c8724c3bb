"""Linear and convolution layers as samples and arithmetic, shared by every family that has a weight."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qtest.operators import Arguments, Array, Draw, Quantized, Tensor
from qtest.operators.draw import Shape
from qtest.reference.convolution import conv, conv_transpose

# Without VNNI, x86 kernels add pairs of products in 16 bits. One bit less in either operand keeps those
# sums exact on every CPU, so all samples but one give it up.
OPERAND_VARIANTS: list[Arguments] = [
    {"per_channel": True},
    {"bias": False},
    {"asymmetric": True},
    {"asymmetric": True, "per_channel": True},
    {"input_bits": 7, "weight_bits": 8},
    {"weight_bits": 8},
    {"signed": True},
]


class Layer(ABC):
    """How the operands of a layer are drawn, and what their product is."""

    name: str
    geometry: tuple[str, ...] = ()
    """The arguments that follow the weight and bias when they are packed."""
    channel_axis = 0
    """The dimension of the weight that runs over output channels."""

    @abstractmethod
    def operands(self, draw: Draw, **options: Any) -> dict[str, Any]:
        """``x``, ``weight``, ``bias`` and the geometry."""

    @abstractmethod
    def product(self, x: Array, weight: Array, arguments: Arguments) -> Array: ...

    @abstractmethod
    def offsets(self, bias: Tensor | None) -> Array:
        """The bias, shaped to be added to the product."""

    @property
    @abstractmethod
    def variants(self) -> list[Arguments]: ...

    def packing(self, namespace: str = "quantized") -> str:
        arguments = ", ".join(("weight", "bias", *self.geometry))
        return f"packed = torch.ops.{namespace}.{self.name}_prepack({arguments})"

    def _draw_tensors(
        self,
        draw: Draw,
        x_shape: Shape,
        weight_shape: Shape,
        outputs: int,
        *,
        per_channel: bool = False,
        bias: bool = True,
        asymmetric: bool = False,
        signed: bool = False,
        input_bits: int = 8,
        weight_bits: int = 7,
    ) -> dict[str, Any]:
        x = narrowed(draw.quantized(x_shape, "qint8" if signed else "quint8"), input_bits)
        axis = self.channel_axis if per_channel else None
        weight = _weight(draw, weight_shape, outputs, axis, weight_bits, asymmetric)
        return {"x": x, "weight": weight, "bias": _bias(draw, x, weight, outputs) if bias else None}


def narrowed(x: Quantized, bits: int) -> Quantized:
    """Halves the integer range, as an observer with ``reduce_range`` does."""
    if bits == 8:
        return x
    return replace(x, values=x.values // 2, zero_point=x.zero_point // 2)


def _weight(
    draw: Draw, shape: Shape, outputs: int, axis: int | None, bits: int, asymmetric: bool
) -> Quantized:
    """Scaled so that the product is about as large as the input, whatever the size of the reduction."""
    values = draw.integers(shape, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    scale, _ = draw.input_qparams("qint8", span=4 / math.sqrt(math.prod(shape) / outputs))
    count = 1 if axis is None else shape[axis]
    zero_points = draw.rng.choice([-9, -4, 3, 11], count) * asymmetric
    if axis is None:
        return Quantized(values, "qint8", scale=scale, zero_point=int(zero_points[0]))
    scales = (scale * draw.rng.uniform(0.5, 1.5, count)).astype(np.float32).astype(np.float64)
    return Quantized(values, "qint8", scale=scales, zero_point=zero_points, axis=axis)


def _bias(draw: Draw, x: Quantized, weight: Quantized, outputs: int) -> Tensor:
    """Whole units of the accumulator, so that engines that round the bias to those lose nothing."""
    units = draw.rng.integers(-3000, 3000, outputs) * math.isqrt(weight.values.size // outputs)
    return Tensor((units * x.scale * np.resize(weight.scale, outputs)).astype(np.float32))


class Linear(Layer):
    name = "linear"

    def operands(
        self, draw: Draw, ndim: int = 2, outputs: int = 21, inputs: int | None = None, **options: Any
    ) -> dict[str, Any]:
        batch, features, *rest = draw.shape(max(ndim, 2))
        features = inputs or features
        x_shape = (batch, *rest, features)[-ndim:]
        return self._draw_tensors(draw, x_shape, (outputs, features), outputs, **options)

    def product(self, x: Array, weight: Array, arguments: Arguments) -> Array:
        return np.asarray(x @ weight.T)

    def offsets(self, bias: Tensor | None) -> Array:
        return np.zeros(()) if bias is None else bias.real

    @property
    def variants(self) -> list[Arguments]:
        return [
            *OPERAND_VARIANTS,
            {"ndim": 3},
            {"ndim": 4, "per_channel": True},
            {"outputs": 1},
            {"outputs": 19},
            {"outputs": 64},
            {"outputs": 67, "per_channel": True},
            {"inputs": 2053, "outputs": 5},
        ]


@dataclass(frozen=True)
class Conv(Layer):
    """The usual sample has a geometry that is far from the default, and unequal between dimensions."""

    rank: int
    transposed: bool = False

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"conv{'_transpose' * self.transposed}{self.rank}d"

    @property
    def geometry(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("stride", "padding", *["output_padding"] * self.transposed, "dilation", "groups")

    @property
    def channel_axis(self) -> int:  # type: ignore[override]
        return int(self.transposed)

    def operands(
        self,
        draw: Draw,
        *,
        kernel: int | Shape = (2, 2, 3),
        stride: int | Shape = (1, 3, 2),
        padding: int | Shape = (1, 0, 2),
        dilation: int | Shape = (3, 1, 2),
        output_padding: int | Shape = 0,
        groups: int = 1,
        inputs: int | None = None,
        outputs: int | None = None,
        depth: int | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """``inputs`` and ``outputs`` count the channels of one group.

        A transposed layer has as many of both by default, since one engine gets nothing else right.
        """
        sizes = {"stride": stride, "padding": padding, "dilation": dilation, "output_padding": output_padding}
        geometry = {name: self._per_dimension(sizes[name]) for name in self.geometry if name in sizes}
        window = self._per_dimension(kernel)
        batch, channels, *spatial = draw.shape(self.rank + 2)
        spatial[0] = depth or spatial[0]
        # oneDNN's transposed 3-d kernel is slow enough to need small samples.
        inputs = inputs or (min(channels, 5) if self.transposed and self.rank == 3 else channels)
        outputs = outputs or (inputs if self.transposed else 5)
        x_shape = (
            batch,
            inputs * groups,
            *np.maximum(spatial, self._smallest_input(window, geometry)).tolist(),
        )
        mixing = (inputs * groups, outputs) if self.transposed else (outputs * groups, inputs)
        tensors = self._draw_tensors(draw, x_shape, (*mixing, *window), outputs * groups, **options)
        return {**tensors, **geometry, "groups": groups}

    def product(self, x: Array, weight: Array, arguments: Arguments) -> Array:
        geometry = {name: arguments[name] for name in self.geometry}
        return conv_transpose(x, weight, **geometry) if self.transposed else conv(x, weight, **geometry)

    def offsets(self, bias: Tensor | None) -> Array:
        return np.zeros(()) if bias is None else bias.real.reshape(-1, *[1] * self.rank)

    @property
    def variants(self) -> list[Arguments]:
        """Engines have separate kernels for pointwise, depthwise and small-group shapes."""
        dense = {"stride": 1, "dilation": 1}
        same = {**dense, "kernel": 3, "padding": 1}
        depthwise = {"inputs": 1, "outputs": 1}
        return [
            *OPERAND_VARIANTS,
            {
                "kernel": (3, 3, 2),
                "stride": (2, 1, 3),
                "padding": (0, 2, 1),
                "dilation": (1, 2, 1),
                "outputs": 19,
            },
            *[{"stride": (2, 3, 2), "output_padding": (1, 2, 1)}] * self.transposed,
            {**dense, "kernel": 1, "padding": 0},
            {"inputs": 3, "outputs": 67},
            *[{"depth": 1, "kernel": (1, 2, 3), "padding": (0, 0, 2)}] * (self.rank == 3),
            {**dense, "kernel": 2, "padding": 0, "stride": 2, "inputs": 8, "outputs": 8},
            {**same, "inputs": 5, "outputs": 5},
            {"groups": 3, "inputs": 5, "outputs": 2},
            {**same, "groups": 8, "inputs": 4, "outputs": 4, "per_channel": not self.transposed},
            {**same, **depthwise, "groups": 40},
            {**same, **depthwise, "groups": 16, "stride": 2, "per_channel": not self.transposed},
            {**same, **depthwise, "groups": 11, "kernel": 5 if self.rank < 3 else 3, "padding": 2},
            {**same, "groups": 8, "inputs": 1, "outputs": 2},
            {"inputs": 2053 // 2**self.rank, "outputs": 1 if self.transposed else 3},
        ]

    def _per_dimension(self, size: int | Shape) -> list[int]:
        return [size] * self.rank if isinstance(size, int) else list(size[-self.rank :])

    def _smallest_input(self, kernel: Sequence[int], geometry: Arguments) -> Array:
        """The size that gives one output."""
        spare = (np.array(kernel) - 1) * geometry["dilation"] - 2 * np.array(geometry["padding"])
        return np.asarray(1 - spare // geometry["stride"] if self.transposed else 1 + spare)


LINEAR = Linear()
CONVS = [Conv(rank) for rank in (1, 2, 3)]
TRANSPOSED_CONVS = [Conv(rank, transposed=True) for rank in (1, 2, 3)]
