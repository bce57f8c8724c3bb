"""How far 16-bit sums of products can move a layer's result, on the x86 CPUs that have no VNNI."""

from dataclasses import replace

import numpy as np

from qtest.catalog.defects.kernels.predictions import layer_of
from qtest.catalog.operators.builders.layers import Conv
from qtest.catalog.operators.onednn import put_together
from qtest.operators import Array, Case, Close, Quantized, Rounded
from qtest.reference.dynamic import grid

# Two products stay within 16 bits if each stays within this.
HALF_OF_INT16 = 2**14 - 1


def pair_may_overflow(case: Case) -> bool:
    weight = case.get("weight")
    if case.invalid or weight is None or weight.dtype not in ("qint8", "int8") or "x" not in case.arguments:
        return False
    return bool(np.abs(weight.values).max() > 64 and not _keeps_to_seven_bits(case))


def _keeps_to_seven_bits(case: Case) -> bool:
    if case["x"].dtype not in ("quint8", "uint8"):
        return bool(case.get("reduce_range"))
    x = _unsigned_input(case)
    padding = x.zero_point if isinstance(layer_of(case), Conv) else 0
    return bool(max(x.values.max(initial=0), padding) < 128)


def within_saturation(expected: Rounded | Close, case: Case) -> Rounded | Close:
    """Positive products can only lose what they have beyond their share of 16 bits, and negative ones gain.

    Which products are paired differs between kernels, so this holds for any pairing.
    """
    x = _unsigned_input(case)
    weight = put_together("weight", case.arguments) if "weight_scale" in case.arguments else case["weight"]
    down, up = (_excess(case, x, weight, sign) for sign in (1, -1))
    slack = (up + down) / 2
    if isinstance(expected, Close) and isinstance(layer_of(case), Conv):
        slack = slack + np.where(slack > 0, x.scale, 0)  # A dynamic convolution rounds its result.
    return replace(expected, real=expected.real + (up - down) / 2, error=np.add(expected.error, slack))


def _unsigned_input(case: Case) -> Quantized:
    """The integers that the kernel multiplies."""
    x = put_together("x", case.arguments) if "x_scale" in case.arguments else case["x"]
    if isinstance(x, Quantized):
        shift = 128 if x.dtype == "qint8" else 0
        return Quantized(x.values.astype(int) + shift, scale=x.scale, zero_point=x.zero_point + shift)
    if "scale" in case.arguments:
        scale, zero_point = case["scale"], case["zero_point"]
    else:
        scale, lowest, _ = grid(x.real, reduce_range=False)
        zero_point = round(-lowest / scale)
    return Quantized(
        np.minimum(np.ceil(x.real / scale) + zero_point, 255), scale=scale, zero_point=zero_point
    )


def _excess(case: Case, x: Quantized, weight: Quantized, sign: int) -> Array:
    """The real sum, for each output, of what the products of one sign have beyond their share.

    That is convex in the activation and nothing at 128, so it lies below the line from there to 255.
    """
    at_255 = np.maximum(255 * sign * weight.values.astype(int) - HALF_OF_INT16, 0)
    slopes = replace(weight, values=at_255, zero_point=0 * weight.zero_point).real * x.scale / 127
    layer, heights = layer_of(case), np.maximum(x.values - 128, 0)
    if not isinstance(layer, Conv):
        return layer.product(heights, slopes, case.arguments)
    # The padding holds the zero point, so that is the height wherever no input lies.
    padding = max(x.zero_point - 128, 0)
    if layer.transposed:
        totals = slopes.reshape(case["groups"], -1, slopes.shape[1], slopes[0, 0].size).sum((1, 3))
    else:
        totals = slopes.reshape(len(slopes), -1).sum(1)
    everywhere = padding * totals.reshape(-1, *[1] * layer.rank)
    return np.asarray(np.maximum(layer.product(heights - padding, slopes, case.arguments) + everywhere, 0))
