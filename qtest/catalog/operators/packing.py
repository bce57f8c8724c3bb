"""Packing a weight and reading it back, with its bias and geometry."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import call_of
from qtest.catalog.operators.builders.fusions import Half
from qtest.catalog.operators.builders.layers import CONVS, LINEAR, TRANSPOSED_CONVS, Conv, Layer
from qtest.catalog.operators.builders.packed import FBGEMM, MOST_SETTINGS, invalid_weights, packed_operator
from qtest.defects import Wrong
from qtest.operators import UNUSUAL_LAYOUTS, Arguments, Draw, Limit, Operator, Refused, Tensor
from qtest.reference.dynamic import as_half


def _without_input(sample: Callable[..., Arguments], draw: Draw, **options: Any) -> Arguments:
    return {name: value for name, value in sample(draw, **options).items() if name != "x"}


def _zeros_for_no_bias(layer: Layer) -> Limit:
    def unpacked(weight: Tensor, **_: Any) -> list[Tensor]:
        return [weight, Tensor(np.zeros(weight.shape[layer.channel_axis]))]

    return Limit(
        "QNNPACK stores a missing bias as zeros.",
        Wrong(like=unpacked),
        when=lambda case: case["bias"] is None,
        backends=("qnnpack",),
    )


def unpack(layer: Layer) -> Operator:
    name = f"quantized::{layer.name}_unpack"
    return packed_operator(
        layer,
        name=name,
        call=call_of(name, "packed"),
        sample=partial(_without_input, layer.operands),
        reference=lambda weight, bias, **_: [weight, bias],
        variants=[options for options in layer.variants if "signed" not in options],
        invalid=invalid_weights(layer),
        without=MOST_SETTINGS,
        limits=[_zeros_for_no_bias(layer)],
        backends=(*FBGEMM, "onednn") if "3d" in name else None,
    )


def getter(layer: Conv, field: str) -> Operator:
    name = f"quantized::{layer.name}_{field}"
    constants = {"transpose": int(layer.transposed), "output_padding": [0] * layer.rank}
    return replace(
        unpack(layer),
        name=name,
        call=call_of(name, "packed"),
        sample=partial(_without_input, partial(layer.operands, inputs=2)),
        reference=lambda **arguments: (constants | arguments)[field],
        variants=[
            {"stride": (2, 3, 4), "padding": (3, 1, 0), "dilation": (1, 3, 4), "groups": 3},
            {"output_padding": (0, 2, 1)},
        ],
        invalid={},
        backends=None,
        without=[*MOST_SETTINGS, "above_vector", *UNUSUAL_LAYOUTS],
    )


def retired(name: str, arguments: str) -> Operator:
    """Overloads that remain only to tell the owners of old models to export them again."""
    return Operator(
        name=name,
        call=call_of(name, arguments),
        sample=lambda draw: {"weight": draw.floats((3, 2))},
        reference=lambda weight: Refused(),
        without=UNUSUAL_LAYOUTS,
    )


def _sizes(weight: Tensor, bias: Tensor, **geometry: Any) -> list[Any]:
    shapes = [list(weight.shape), list(bias.shape)]
    return [*shapes, *(geometry[name] for name in Conv(2).geometry)]


OPERATORS = [
    *(unpack(layer) for layer in (LINEAR, *CONVS, *TRANSPOSED_CONVS)),
    replace(
        unpack(Conv(2)),
        name="quantized::conv_unpack",
        prepare=Conv(2).packing().replace("conv2d", "conv"),
        call=call_of("quantized::conv_unpack", "packed"),
    ),
    replace(
        unpack(Conv(2)),
        name="quantized::conv2d_unpack_sizes",
        call=call_of("quantized::conv2d_unpack_sizes", "packed"),
        reference=_sizes,
        variants=[{"groups": 3, "stride": 2}],
        invalid={},
    ),
    Operator(
        name="quantized::linear_unpack_fp16",
        prepare="packed = torch.ops.quantized.linear_prepack_fp16(weight, bias)",
        call=call_of("quantized::linear_unpack_fp16", "packed"),
        sample=partial(_without_input, Half(LINEAR).sample),
        reference=lambda weight, bias: [Tensor(as_half(weight.real)), bias],
        variants=[{"bias": False}, {"largest": 1e6}, {"outputs": 67}],
        backends=FBGEMM,
    ),
    *(
        getter(layer, field)
        for layer in (*CONVS[1:], *TRANSPOSED_CONVS[1:])
        for field in ("stride", "padding", "output_padding", "dilation", "groups", "transpose")
    ),
    retired("quantized::linear_prepack_legacy", "weight, None"),
    retired("quantized::linear_prepack_fp16_legacy", "weight, None"),
    retired("quantized::linear_unpack.legacy", "weight"),
    retired("quantized::linear_unpack_fp16.legacy", "weight"),
]
