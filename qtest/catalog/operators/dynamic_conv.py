"""Convolutions with float inputs and outputs."""

from dataclasses import replace
from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import float32_error
from qtest.catalog.operators.builders.fusions import Dynamic
from qtest.catalog.operators.builders.layers import CONVS, TRANSPOSED_CONVS, Conv
from qtest.catalog.operators.dynamic_linear import dynamic
from qtest.operators import ROUNDING, Arguments, Close, Draw, Operator, Tensor
from qtest.reference.dynamic import grid


class DynamicConv(Dynamic):
    """These kernels round their output to the input's grid as well."""

    def sample(
        self, draw: Draw, reduce_range: bool = False, gain: float = 0.125, **options: Any
    ) -> Arguments:
        """The usual ``gain`` keeps the output within the range of the input."""
        arguments = super().sample(draw, reduce_range, **options)
        weight, bias = arguments["weight"], arguments["bias"]
        factor = gain / draw.qparams.magnitude
        scaled = replace(weight, scale=weight.scale * factor)
        return {**arguments, "weight": scaled, "bias": bias and Tensor(bias.values * np.float32(factor))}

    def reference(self, **arguments: Any) -> Close:
        x, weight = arguments["x"].real, arguments["weight"]
        step, _, _ = grid(x, arguments["reduce_range"])
        exact = super().reference(**arguments)
        steps = np.asarray(exact.real) / step
        # Engines round the bias to the unit of the accumulator, which here depends on the input.
        reach = ROUNDING + np.asarray(exact.error) / step + np.max(weight.scale) / 2
        lowest, highest = np.ceil(steps - reach) * step, np.floor(steps + reach) * step
        return Close((lowest + highest) / 2, (highest - lowest) / 2 + float32_error(255 * step))


def dynamic_conv(layer: Conv) -> Operator:
    record = dynamic(DynamicConv(layer))
    return replace(record, variants=[*record.variants, {"gain": 2.0}])


OPERATORS = [dynamic_conv(layer) for layer in (*CONVS, *TRANSPOSED_CONVS)]
