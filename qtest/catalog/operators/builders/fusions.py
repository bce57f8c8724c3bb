"""A layer with what is fused after it, and the samples and references of its static and dynamic forms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import float32_error, output_for
from qtest.catalog.operators.builders.layers import Layer
from qtest.operators import FLOAT32_EPSILON, Arguments, Array, Close, Draw, Quantized, Rounded, Tensor
from qtest.reference import activation
from qtest.reference.dynamic import as_half, on_grid

# A kernel scales the accumulator, adds the bias and scales again, in float32 and with rounded factors.
ARITHMETIC_ERROR = 8 * FLOAT32_EPSILON

OWN_ERROR = 2.0**-40
"""Of a float64 sum of some thousand terms, relative to the largest sum."""


@dataclass(frozen=True)
class Fusion:
    """``apply`` turns the layer's real output into the result. ``extras`` draws its own arguments."""

    suffix: str
    apply: Callable[[Array, Arguments], Array]
    extras: Callable[[Draw, Array], Arguments] = lambda draw, output: {}


def _addend(draw: Draw, output: Array) -> Arguments:
    span = np.abs(output).max(initial=0.0) / draw.qparams.magnitude
    return {"other": draw.quantized(output.shape, span=span or 1.0)}


PLAIN = Fusion("", lambda output, _: output)
RELU = Fusion("_relu", lambda output, _: activation.relu(output))
TANH = Fusion("_tanh", lambda output, _: np.tanh(output))
LEAKY_RELU = Fusion(
    "_leaky_relu",
    lambda output, arguments: activation.leaky_relu(output, arguments["slope"]),
    lambda draw, _: {"slope": draw.choice(0.125, 0.25, 0.375)},
)
ADD = Fusion("_add", lambda output, arguments: output + arguments["other"].real, _addend)
ADD_RELU = Fusion(
    "_add_relu", lambda output, arguments: activation.relu(ADD.apply(output, arguments)), _addend
)


@dataclass(frozen=True)
class Fused:
    layer: Layer
    fusion: Fusion = PLAIN

    @property
    def name(self) -> str:
        return self.layer.name + self.fusion.suffix

    def output(self, x: Array, arguments: Arguments) -> tuple[Array, Array]:
        """The real result for the real input ``x``, and what float32 may add to its error."""
        product = self.layer.product(x, arguments["weight"].real, arguments)
        offsets = self.layer.offsets(arguments["bias"])
        result = self.fusion.apply(product + offsets, arguments)
        sizes = np.abs(product) + np.abs(offsets) + np.abs(result)
        # Where the terms cancel exactly, the kernel's integers give 0, and our own float64 does not.
        return result, ARITHMETIC_ERROR * sizes + OWN_ERROR * sizes.max(initial=0.0)


class Static(Fused):
    """Quantized in and out."""

    def sample(self, draw: Draw, **options: Any) -> Arguments:
        arguments = self.layer.operands(draw, **options)
        output, _ = Fused(self.layer).output(arguments["x"].real, arguments)
        arguments |= self.fusion.extras(draw, output)
        return {**arguments, **output_for(draw, self.fusion.apply(output, arguments))}

    def reference(self, **arguments: Any) -> Rounded:
        x, scale = arguments["x"], arguments["scale"]
        real, error = self.output(x.real, arguments)
        return Rounded(
            real, scale, arguments["zero_point"], x.dtype, error=error + self._bias_error(arguments)
        )

    def _bias_error(self, arguments: Arguments) -> Array:
        """Some engines round the bias to the unit of the accumulator."""
        if arguments["bias"] is None:
            return np.zeros(())
        bias = arguments["bias"].real
        unit = arguments["x"].scale * np.resize(arguments["weight"].scale, bias.shape)
        return self.layer.offsets(Tensor(np.abs(bias - np.rint(bias / unit) * unit)))


class Dynamic(Fused):
    """Float in and out. The kernel quantizes the input to the range that it finds."""

    def sample(self, draw: Draw, reduce_range: bool = False, **options: Any) -> Arguments:
        arguments = self.layer.operands(draw, **options)
        return {**arguments, "x": off_grid(draw, arguments["x"]), "reduce_range": reduce_range}

    def reference(self, **arguments: Any) -> Close:
        x, doubt = on_grid(arguments["x"].real, arguments["reduce_range"])
        real, error = self.output(x, arguments)
        if doubt.any():
            error = error + self.layer.product(doubt, np.abs(arguments["weight"].real), arguments)
        return Close(real, error + ARITHMETIC_ERROR * np.abs(real).max(initial=0.0))


class Half(Fused):
    """Float in and out, with a weight that is stored as float16."""

    def sample(self, draw: Draw, largest: float | None = None, **options: Any) -> Arguments:
        arguments = self.layer.operands(draw, **options)
        x, weight = off_grid(draw, arguments["x"]), off_grid(draw, arguments["weight"])
        if largest:
            weight.values.flat[[0, -1]] = largest, -largest
        return {**arguments, "x": x, "weight": weight}

    def reference(self, **arguments: Any) -> Close:
        x, weight = arguments["x"].real, as_half(arguments["weight"].real)
        real, error = self.output(x, {**arguments, "weight": Tensor(weight)})
        return Close(real, error + float32_error(np.abs(x) @ np.abs(weight).T, roundings=x.shape[-1] + 1))


def off_grid(draw: Draw, x: Quantized) -> Tensor:
    """Floats near the values of ``x``, so that a kernel that skipped its rounding would be seen."""
    return Tensor((x.real + np.min(x.scale) * draw.rng.uniform(-0.4, 0.4, x.shape)).astype(np.float32))
