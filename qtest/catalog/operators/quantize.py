"""From real values to quantized tensors and back, and the choice of qparams."""

from dataclasses import replace
from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import (
    EIGHT_BIT,
    OUTPUT_QPARAMS,
    QUANTIZED,
    RANKS,
    dtype_name,
    float32_error,
    output_for,
    overload,
    reach,
    resized,
    sampler,
    shape_of,
    torch_dtype,
)
from qtest.defects import Raises, Wrong
from qtest.operators import (
    ROUNDING,
    Arguments,
    Array,
    Close,
    Depending,
    Draw,
    Limit,
    Operator,
    Quantized,
    Refused,
    Rounded,
    Source,
    Tensor,
)
from qtest.operators.draw import SHAPES
from qtest.operators.tensors import STORAGE, along, limits
from qtest.reference import qparams

EXTREMES = (np.inf, -np.inf, 3e38, -3e38, 1e12, -1e12, 1e-40, -0.0)
INPUTS: list[Arguments] = [{"even_ties": True}, {"extremes": True}]
CHANNEL_AXES: list[Arguments] = [{"axis": 0}, {"axis": 3}, {"ndim": 1, "axis": 0}, {"ndim": 2}, {"ndim": 5}]


def unquantized(
    draw: Draw,
    ndim: int = 4,
    axis: int | None = None,
    even_ties: bool = False,
    extremes: bool = False,
    dtype: str | None = None,
) -> tuple[Tensor, Quantized]:
    """Real values, and a tensor whose qparams are meant for them. Some lie beyond its range.

    Where scales are powers of two, many values lie exactly between two steps. With ``even_ties`` the zero
    points are even, so that rounding to even means the same before and after they are added.
    """
    grid = draw.quantized(shape_of(draw, ndim), dtype, axis=axis)
    if even_ties:
        grid = replace(grid, scale=2.0 ** np.round(np.log2(grid.scale)), zero_point=grid.zero_point & ~1)
    steps = (grid.values - along(grid.zero_point, axis, ndim) + draw.rng.random(grid.shape)) * 1.2
    steps = steps / draw.qparams.coverage
    if even_ties or draw.qparams.powers_of_two:
        steps = np.rint(steps * 2) / 2
    values = np.array(steps * along(grid.scale, axis, ndim), np.float32)
    if extremes:
        values.flat[::3] = EXTREMES
    return Tensor(values), grid


def quantized(x: Tensor, scale: Any, zero_point: Any, dtype: str, axis: int | None = None) -> Rounded:
    """A tie goes to the even side. Kernels differ on whether that is before the zero point is added."""
    scales, zero_points = along(scale, axis, x.ndim), along(zero_point, axis, x.ndim)
    real = np.clip(x.real, -1e30, 1e30)
    decided = (real / scales % 1 == 0.5) & (np.log2(scales) % 1 == 0) & (zero_points % 2 == 0)
    real = np.where(decided, np.rint(real / scales) * scales, real)
    error = float32_error(np.abs(real) + np.abs(zero_points) * scales)
    return Rounded(real, scale, zero_point, dtype, axis, error=error, steady_ties=axis is None)


def per_tensor_sample(draw: Draw, **options: Any) -> Arguments:
    x, grid = unquantized(draw, **options)
    return {
        "x": x,
        "scale": float(grid.scale),
        "zero_point": grid.zero_point,
        "dtype": torch_dtype(draw.dtype),
    }


def boxed_sample(draw: Draw, **options: Any) -> Arguments:
    given = per_tensor_sample(draw, **options)
    scale, zero_point = Tensor(np.array(given["scale"])), Tensor(np.array(given["zero_point"]), "int64")
    return {**given, "scale": scale, "zero_point": zero_point}


def per_channel_sample(draw: Draw, axis: int = 1, fractional: bool = False, **options: Any) -> Arguments:
    """``fractional`` zero points select the scheme of embeddings."""
    x, grid = unquantized(draw, axis=axis, **options)
    zero_point = Tensor(grid.zero_point, "int64")
    if fractional:
        zero_point = Tensor(grid.zero_point * np.float32(0.875))
    scale = Tensor(grid.scale, "float32" if fractional else "float64")
    return {"x": x, "scale": scale, "zero_point": zero_point, "axis": axis, "dtype": torch_dtype(draw.dtype)}


def boxed_reference(
    x: Tensor, scale: Tensor, zero_point: Tensor, dtype: Source, axis: int | None = None
) -> Rounded:
    return quantized(x, scale.values, zero_point.values, dtype_name(dtype), axis)


def list_sample(draw: Draw) -> Arguments:
    tensors, grids = zip(*(unquantized(draw, ndim) for ndim in (4, 1, 2)), strict=True)
    return {
        "x": list(tensors),
        "scale": Tensor(np.array([grid.scale for grid in grids])),
        "zero_point": Tensor(np.array([grid.zero_point for grid in grids]), "int64"),
        "dtype": torch_dtype(draw.dtype),
    }


def list_reference(x: list[Tensor], scale: Tensor, zero_point: Tensor, dtype: Source) -> list[Rounded]:
    return [
        quantized(*each, dtype_name(dtype)) for each in zip(x, scale.values, zero_point.values, strict=True)
    ]


def range_sample(draw: Draw, low: float = -1.0, high: float = 3.0, reduce_range: bool = False) -> Arguments:
    size = draw.qparams.magnitude
    return {"x": draw.floats(draw.shape(4), low * size, high * size), "reduce_range": reduce_range}


def chosen_qparams(x: Tensor, quant_min: int, quant_max: int) -> list[Close]:
    scale, zero_point = qparams.dynamic(x.real.min(), x.real.max(), quant_min, quant_max)
    # Where every value is zero, any zero point represents them.
    tolerance = ROUNDING if x.values.any() else quant_max - quant_min
    return [Close(scale, float32_error(scale), None), Close(zero_point, tolerance, None)]


def choose_reference(x: Tensor, reduce_range: bool) -> list[Close] | Refused:
    return chosen_qparams(x, 0, 127 if reduce_range else 255) if x.values.size else Refused()


def dynamic_reference(x: Tensor, reduce_range: bool, dtype: Source) -> Depending | Refused:
    if not x.values.size:
        return Refused()
    name = dtype_name(dtype)
    bounds = [int(bound / 2) if reduce_range else bound for bound in limits(name)]
    return Depending(lambda got: [quantized(x, got[1], got[2], name), *chosen_qparams(x, *bounds)])


def dequantized(x: Quantized) -> Close:
    return Close(x.real, float32_error(reach(x)))


def stored_sample(draw: Draw, ndim: int = 4, axis: int | None = None, fractional: bool = False) -> Arguments:
    x = draw.quantized(shape_of(draw, ndim), axis=axis)
    return {"x": replace(x, zero_point=x.zero_point * np.float32(0.875)) if fractional else x}


def parts_sample(draw: Draw, ndim: int = 4, axis: int | None = None) -> Arguments:
    x = draw.quantized(shape_of(draw, ndim), axis=axis)
    parts = {"integers": Tensor(x.values, STORAGE[x.dtype]), "scale": x.scale, "zero_point": x.zero_point}
    if axis is None:
        return parts
    return {
        **parts,
        "scale": Tensor(x.scale, "float64"),
        "zero_point": Tensor(x.zero_point, "int64"),
        "axis": axis,
    }


def assembled(integers: Tensor, scale: Any, zero_point: Any, axis: int | None = None) -> Quantized:
    if axis is not None:
        scale, zero_point = scale.values, zero_point.values
    return Quantized(integers.values, f"q{integers.dtype}", scale=scale, zero_point=zero_point, axis=axis)


def requantize_sample(draw: Draw, target: str = "qint8") -> Arguments:
    x = draw.quantized(draw.shape(4))
    return {"x": x, **output_for(draw, x.real, target), "dtype": torch_dtype(target)}


def requantize_reference(x: Quantized, scale: float, zero_point: int, dtype: Source) -> Rounded:
    return Rounded(x.real, scale, zero_point, dtype_name(dtype), error=float32_error(reach(x)))


def beyond_the_dtype(good: Arguments) -> Arguments:
    zero_points: Array = good["zero_point"].values
    return {"zero_point": Tensor(zero_points + 300, "int64")}


NOT_FLOAT32: Arguments = {
    "float64 input": lambda good: {"x": replace(good["x"], dtype="float64")},
    "unquantized dtype": {"dtype": torch_dtype("uint8")},
}
RANGES: list[Arguments] = [
    {"reduce_range": True},
    *({"low": low, "high": high} for low, high in ((0.5, 3), (-3, -0.5), (-3, 1), (0, 0), (2, 2))),
]
CHANNELS_LAST_AXES = Limit(
    "A channels-last tensor can be quantized along its first two axes only.",
    Raises("supported only for axis = 0 or 1"),
    lambda case: case["x"].is_channels_last and case.options.get("axis", 1) > 1,
)
FULL_RANGE_ON_QNNPACK = Limit(
    "qnnpack's products cannot saturate, so it never reduces the range.",
    Wrong(as_if=lambda case: {"reduce_range": False}),
    lambda case: case["reduce_range"],
    ("qnnpack",),
)
RANGES_ONLY = (*OUTPUT_QPARAMS, "observed", "ties", "lowest_zero_point", "highest_zero_point")

OPERATORS = [
    overload(
        "aten::quantize_per_tensor",
        "x, scale, zero_point, dtype",
        sample=per_tensor_sample,
        reference=lambda x, scale, zero_point, dtype: quantized(x, scale, zero_point, dtype_name(dtype)),
        variants=[*RANKS, *INPUTS],
        invalid={
            **NOT_FLOAT32,
            "zero point too high": {"zero_point": 256},
            "negative zero point": {"zero_point": -1},
        },
    ),
    overload(
        "aten::quantize_per_tensor.tensor_qparams",
        "x, scale, zero_point, dtype",
        sample=boxed_sample,
        reference=boxed_reference,
        variants=[*RANKS, *INPUTS],
        invalid={
            **NOT_FLOAT32,
            "zero point too high": beyond_the_dtype,
            "two scales": {"scale": Tensor(np.ones(2))},
        },
    ),
    overload(
        "aten::quantize_per_tensor.tensors",
        "x, scale, zero_point, dtype",
        sample=list_sample,
        reference=list_reference,
        invalid={"a scale too few": resized("scale", -1)},
    ),
    overload(
        "aten::quantize_per_channel",
        "x, scale, zero_point, axis, dtype",
        sample=per_channel_sample,
        reference=boxed_reference,
        variants=[*CHANNEL_AXES, *INPUTS, {"fractional": True}, {"fractional": True, "ndim": 2, "axis": 0}],
        invalid={
            **NOT_FLOAT32,
            "zero point too high": beyond_the_dtype,
            "a scale too few": resized("scale", -1),
            "a zero point too many": resized("zero_point", 1),
            "axis out of range": {"axis": 4},
        },
        limits=[CHANNELS_LAST_AXES],
    ),
    Operator(
        name="aten::quantize_per_tensor_dynamic",
        call=(
            "y = torch.quantize_per_tensor_dynamic(x, dtype, reduce_range)\ny, y.q_scale(), y.q_zero_point()"
        ),
        sample=lambda draw, **options: {**range_sample(draw, **options), "dtype": torch_dtype(draw.dtype)},
        reference=dynamic_reference,
        dtypes=EIGHT_BIT,
        variants=RANGES,
        invalid={"32 bits": {"dtype": torch_dtype("qint32")}},
        limits=[FULL_RANGE_ON_QNNPACK],
        without=RANGES_ONLY,
    ),
    overload(
        "aten::_choose_qparams_per_tensor",
        "x, reduce_range",
        sample=range_sample,
        reference=choose_reference,
        dtypes=("float32",),
        variants=RANGES,
        invalid={"NaN": {"x": Tensor(np.array([1.0, np.nan]))}},
        limits=[FULL_RANGE_ON_QNNPACK],
        without=RANGES_ONLY,
    ),
    overload(
        "aten::dequantize.self",
        "x",
        sample=stored_sample,
        reference=dequantized,
        variants=[
            *RANKS,
            *({"axis": axis, "fractional": each} for axis in (0, 1, 3) for each in (False, True)),
        ],
        limits=[CHANNELS_LAST_AXES],
        without=OUTPUT_QPARAMS,
    ),
    overload(
        "aten::dequantize.tensors",
        "tensors",
        sample=lambda draw: {"tensors": [sampler()(draw)["x"], sampler()(draw, ndim=2, channel_axis=1)["x"]]},
        reference=lambda tensors: [dequantized(x) for x in tensors],
        without=OUTPUT_QPARAMS,
    ),
    overload(
        "aten::_make_per_tensor_quantized_tensor",
        "integers, scale, zero_point",
        sample=parts_sample,
        reference=assembled,
        variants=RANKS,
        invalid={"floats": lambda good: {"integers": Tensor(good["integers"].real)}},
        without=OUTPUT_QPARAMS,
    ),
    overload(
        "aten::_make_per_channel_quantized_tensor",
        "integers, scale, zero_point, axis",
        sample=lambda draw, axis=1, **options: parts_sample(draw, axis=axis, **options),
        reference=assembled,
        variants=CHANNEL_AXES,
        invalid={"a zero point too many": resized("zero_point", 1)},
        without=OUTPUT_QPARAMS,
    ),
    Operator(
        name="requantize",
        call="torch.quantize_per_tensor(x.dequantize(), scale, zero_point, dtype)",
        sample=requantize_sample,
        reference=requantize_reference,
        dtypes=QUANTIZED,
        variants=[{"target": "quint8"}, {"target": "qint32"}],
    ),
]

COMPILED = replace(
    OPERATORS[0],
    name="aten::quantize_per_tensor.compiled",
    call=(
        "torch.compiler.reset()\n"
        "torch.compile(lambda values: torch.quantize_per_tensor(values, scale, zero_point, dtype))(x)"
    ),
    variants=(),
    dtypes=("quint8",),
    without=tuple(name for name in SHAPES if name != "typical"),
)
