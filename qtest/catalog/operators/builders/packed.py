"""What the records of operators with a packed weight have in common: invalid inputs and backend limits."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import as_float, resized
from qtest.catalog.operators.builders.layers import Conv, Layer
from qtest.defects import Raises, Wrong
from qtest.operators import Arguments, Limit, Operator, Quantized, Tensor
from qtest.operators.draw import QPARAMS, SHAPES

Spoilers = dict[str, Arguments | Callable[[Arguments], Arguments]]

FBGEMM = ("x86", "fbgemm")

# For a record that only wraps the kernel of another, which has been through all of these.
MOST_SETTINGS = [name for name in (*SHAPES, *QPARAMS) if name not in ("typical", "above_vector", "ordinary")]

LIMITS = [
    Limit(
        "QNNPACK has no need of reduce_range, and warns that it ignores it.",
        Wrong(as_if=lambda case: {"reduce_range": False}),
        when=lambda case: case.get("reduce_range"),
        backends=("qnnpack",),
    ),
    Limit(
        "QNNPACK cannot unpack a 3-d weight, so a module that has one cannot be saved or copied.",
        Raises("QNNPACK only supports (Conv2d|conv2d_unpack)"),
        when=lambda case: case.get("route") and len(case.get("stride", ())) == 3,
        backends=("qnnpack",),
    ),
    Limit(
        "oneDNN takes symmetric weights only.",
        Raises("only supports symmetric quantization of weight"),
        when=lambda case: np.any(getattr(case.get("weight"), "zero_point", 0)),
        backends=("onednn",),
    ),
    Limit(
        "Signed activations need XNNPACK, or oneDNN's linear.",
        Raises("(?i)(should be|data type) QUInt8"),
        when=lambda case: getattr(case.get("x"), "dtype", None) == "qint8",
    ),
    Limit(
        "Only QNNPACK has per-channel weights for transposed convolutions.",
        Raises("Per Channel Quantization is currently disabled for transposed conv"),
        when=lambda case: "output_padding" in case.arguments and case["weight"].axis is not None,
        backends=("x86", "fbgemm", "onednn"),
    ),
    Limit(
        "oneDNN has no output padding.",
        Raises("ONEDNN only supports zero output_padding"),
        when=lambda case: any(case.get("output_padding", ())),
        backends=("onednn",),
    ),
]


def invalid_weights(layer: Layer) -> Spoilers:
    spoilers: Spoilers = {
        "long bias": resized("bias", 1),
        "float weight": as_float("weight"),
        "flat weight": lambda good: {"weight": replace(good["weight"], values=good["weight"].values.ravel())},
    }
    if isinstance(layer, Conv):
        spoilers |= {"zero stride": {"stride": [0] * layer.rank}, "zero groups": {"groups": 0}}
    if isinstance(layer, Conv) and layer.rank > 1:
        spoilers["too many strides"] = {"stride": [1] * 4}
    return spoilers


def invalid_inputs(layer: Layer) -> Spoilers:
    spoilers: Spoilers = {"wrong width": resized("x", 1, axis=1), "wrong input type": _of_another_type}
    if isinstance(layer, Conv):
        spoilers["extra dimensions"] = lambda good: {
            "x": replace(good["x"], values=good["x"].values[..., None, None])
        }
    return spoilers | invalid_weights(layer)


def _of_another_type(good: Arguments) -> Arguments:
    x = good["x"]
    return {"x": Tensor(x.real) if isinstance(x, Quantized) else Tensor(x.values, "int32")}


def packed_operator(layer: Layer, **fields: Any) -> Operator:
    """A record whose call finds the layer's weight in ``packed``."""
    usual = {"prepare": layer.packing(), "variants": layer.variants, "invalid": invalid_inputs(layer)}
    return Operator(**{**usual, **fields, "limits": [*LIMITS, *fields.get("limits", ())]})


def as_wrapper(operator: Operator) -> Operator:
    """The record with only the samples that could tell it from the kernel that it forwards to."""
    without = [*operator.without, *MOST_SETTINGS]
    return replace(operator, variants=operator.variants[:2], without=without, invalid={})
