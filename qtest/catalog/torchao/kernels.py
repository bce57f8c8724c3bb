"""The aten products beneath torchao's layers. Their calls need torch alone."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qtest.catalog.torchao.builders.records import NEEDS, close, either_way, lines, values_of
from qtest.catalog.torchao.builders.samples import DTYPES, FLAT, floats, layer_sizes
from qtest.defects import Raises
from qtest.operators import Arguments, Close, Draw, Limit, Operator, Tensor
from qtest.operators.layouts import is_scattered
from qtest.reference.blocks import spread
from qtest.reference.estimates import Estimate, linear
from qtest.reference.floats import FLOATS
from qtest.reference.integer_schemes import Affine, Offset, integer_range

KEYWORDS: Arguments = {"keywords": True}
exactly = Estimate.exactly


def _codes(draw: Draw, shape: tuple[int, ...], dtype: str, held_in: str | None = None) -> Tensor:
    low, high = integer_range(dtype)
    return Tensor(draw.rng.integers(low, high + 1, shape), held_in or dtype)


def _scales(draw: Draw, *shape: int, dtype: str = "float32") -> Tensor:
    return draw.floats(shape, 0.01, 0.1, dtype)


def _narrower(name: str) -> Callable[[Arguments], Arguments]:
    return lambda good: {name: replace(good[name], values=good[name].values[..., 1:])}


def _must_be_dense(pattern: str, *names: str) -> Limit:
    return Limit(
        "The kernel takes contiguous operands.",
        Raises(pattern),
        lambda case: any(is_scattered(case[name]) or case[name].layout == "expanded" for name in names),
    )


def _int_mm_sample(draw: Draw, inputs: int = 0, extreme: bool = False, keywords: bool = False) -> Arguments:
    tokens, outputs, usual = layer_sizes(draw)
    a, b = (
        _codes(draw, (tokens, inputs or usual), draw.dtype),
        _codes(draw, (inputs or usual, outputs), "int8"),
    )
    if extreme:
        a.values[:], b.values[:] = integer_range(draw.dtype)[1], -128
    return {"a": a, "b": b, "keywords": keywords}


def int_mm(a: Tensor, b: Tensor, **_: object) -> Tensor:
    return Tensor(a.values.astype(np.int64) @ b.values.astype(np.int64), "int32")


def _float8(draw: Draw, shape: tuple[int, ...], dtype: str) -> Tensor:
    return Tensor(FLOATS[dtype].saturate(draw.rng.normal(0, 8, shape)).astype(np.float32), dtype)


def _scaled_mm_sample(
    draw: Draw,
    a_dtype: str = "float8_e4m3fn",
    b_dtype: str = "float8_e4m3fn",
    by_row: bool = False,
    bias: bool = True,
    inputs: int = 0,
    keywords: bool = False,
) -> Arguments:
    tokens, outputs, usual = layer_sizes(draw)
    return {
        "a": _float8(draw, (tokens, inputs or usual), a_dtype),
        "b": _float8(draw, (inputs or usual, outputs), b_dtype),
        "scale_a": _scales(draw, tokens, 1) if by_row else _scales(draw),
        "scale_b": _scales(draw, 1, outputs) if by_row else _scales(draw),
        "bias": floats(draw, (outputs,)) if bias else None,
        "out_dtype": draw.dtype,
        "keywords": keywords,
    }


def scaled_mm(
    a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, bias: Tensor | None, out_dtype: str, **_: object
) -> Close:
    x, weight = exactly(a.real * scale_a.real), exactly(b.real * scale_b.real).T
    return close(linear(x, weight, values_of(bias), out_dtype), out_dtype)


def _int8_sample(draw: Draw, inputs: int = 0, fill: str = "", keywords: bool = False) -> Arguments:
    tokens, outputs, usual = layer_sizes(draw)
    return {
        "x": floats(draw, (tokens, inputs or usual), fill),
        "weight": _codes(draw, (outputs, inputs or usual), "int8"),
        "scales": _scales(draw, outputs, dtype=draw.dtype),
        "keywords": keywords,
    }


def int8_weight_mm(x: Tensor, weight: Tensor, scales: Tensor, **_: object) -> Close:
    return close(
        linear(exactly(x.real), exactly(weight.real * scales.real[:, None]), None, x.dtype, 1), x.dtype
    )


def _int4_sample(draw: Draw, group: int = 32, fill: str = "", keywords: bool = False) -> Arguments:
    tokens, outputs, inputs = layer_sizes(draw, (16, group))
    return {
        "x": floats(draw, (tokens, inputs), fill),
        "weight": _codes(draw, (outputs, inputs), "uint4", "int32"),
        "group": group,
        "scales_and_offsets": _scales(draw, inputs // group, outputs, 2, dtype=draw.dtype),
        "keywords": keywords,
    }


def int4_weight_mm(x: Tensor, weight: Tensor, group: int, scales_and_offsets: Tensor, **_: object) -> Close:
    """``weight`` holds the codes as they were before packing."""
    scales, offsets = scales_and_offsets.real.T
    real = Offset((group,)).values(exactly(weight.real), scales, offsets, "float32")
    return close(linear(exactly(x.real), real, None, x.dtype, 1), x.dtype)


def _dynamic_sample(
    draw: Draw, group: int = 0, fill: str = "", bias: bool = False, rank: int = 2
) -> Arguments:
    tokens, outputs, inputs = layer_sizes(draw, (1, group or 2))
    return {
        "x": floats(draw, (3, tokens, inputs)[-rank:], fill),
        "weight": _codes(draw, (outputs, inputs), "uint4", "uint8"),
        "scales": _scales(
            draw, outputs, inputs // (group or inputs), dtype="bfloat16" if group else "float32"
        ),
        "bias": floats(draw, (outputs,), dtype="float32") if bias else None,
    }


def dynamic_int4_mm(x: Tensor, weight: Tensor, scales: Tensor, bias: Tensor | None) -> Close:
    """Each token is quantized to 8 bits over its own range. ``weight`` holds one code in each element."""
    tokens = Affine(mapping="ASYMMETRIC").rounded(x.real, "float32")
    real = exactly((weight.real - 8) * spread(scales.real, weight.shape))
    return close(linear(tokens, real, values_of(bias), x.dtype), x.dtype)


def _grouped_sample(draw: Draw, ends: tuple[int, ...] = (2, 7, 8), keywords: bool = False) -> Arguments:
    _, outputs, inputs = layer_sizes(draw, (8, 8))
    return {
        "x": floats(draw, (ends[-1], inputs)),
        "weights": floats(draw, (len(ends), inputs, outputs)),
        "ends": Tensor(np.array(ends), "int32"),
        "keywords": keywords,
    }


def grouped_mm(x: Tensor, weights: Tensor, ends: Tensor, **_: object) -> Close:
    groups = zip(np.split(x.real, ends.values[:-1]), weights.real, strict=True)
    parts = [linear(exactly(rows), exactly(weight.T), None, x.dtype, 1) for rows, weight in groups]
    return Close(np.vstack([part.real for part in parts]), np.vstack([part.error for part in parts]), x.dtype)


SCALED_MM = Operator(
    name="aten::_scaled_mm",
    call=either_way(
        "torch._scaled_mm",
        input="a",
        mat2="b",
        scale_a="scale_a",
        scale_b="scale_b",
        bias="bias",
        scale_result="None",
        out_dtype="getattr(torch, out_dtype)",
    ),
    sample=_scaled_mm_sample,
    reference=scaled_mm,
    dtypes=DTYPES,
    variants=[
        {"by_row": True},
        {"bias": False},
        {"a_dtype": "float8_e5m2"},
        {"b_dtype": "float8_e5m2", "by_row": True},
        {"inputs": 528},
        KEYWORDS,
    ],
    invalid={"unequal inner sizes": _narrower("a")},
    limits=[_must_be_dense("scale_[ab].stride|Invalid scaling configuration", "scale_a", "scale_b")],
    also=("expanded",),
)

_PRODUCTS = [
    Operator(
        name="aten::_int_mm",
        call=either_way("torch._int_mm", input="a", mat2="b"),
        sample=_int_mm_sample,
        reference=int_mm,
        dtypes=("int8", "uint8"),
        variants=[{"extreme": True, "inputs": 64}, {"inputs": 517}, KEYWORDS],
        invalid={"unequal inner sizes": _narrower("a")},
        also=("expanded",),
    ),
    SCALED_MM,
    replace(
        SCALED_MM,
        name="aten::_scaled_mm_v2",
        call=lines(
            "import torch.nn.functional as F",
            "recipe = F.ScalingType.RowWise if scale_a.ndim else F.ScalingType.TensorWise",
            "dtype = getattr(torch, out_dtype)",
            "F.scaled_mm(a, b, scale_a, recipe, scale_b, recipe, bias=bias, output_dtype=dtype)",
        ),
    ),
    Operator(
        name="aten::_weight_int8pack_mm",
        call=either_way("torch._weight_int8pack_mm", input="x", mat2="weight", scales="scales"),
        sample=_int8_sample,
        reference=int8_weight_mm,
        dtypes=DTYPES,
        variants=[*({"inputs": inputs} for inputs in (16, 20, 24, 32, 516)), {"fill": "zero_row"}, KEYWORDS],
        invalid={"unequal inner sizes": _narrower("x"), "too few scales": _narrower("scales")},
        limits=[_must_be_dense("contiguous", "x", "weight")],
        without=("scales:expanded",),  # Strides are ignored, so the kernel would read foreign memory.
        also=("expanded",),
    ),
    Operator(
        name="aten::_weight_int4pack_mm_for_cpu",
        prepare="packed = torch._convert_weight_to_int4pack_for_cpu(weight, 1)",
        call=either_way(
            "torch._weight_int4pack_mm_for_cpu",
            input="x",
            mat2="packed",
            qGroupSize="group",
            qScaleAndZeros="scales_and_offsets",
        ),
        sample=_int4_sample,
        reference=int4_weight_mm,
        dtypes=DTYPES,
        variants=[{"group": 64}, {"group": 128}, {"group": 256}, {"fill": "zero_row"}, KEYWORDS],
        invalid={"odd group": {"group": 24}},
        limits=[_must_be_dense("contiguous", "x")],
        without=("scales_and_offsets:expanded",),
        also=("expanded",),
    ),
    Operator(
        name="aten::_dyn_quant_matmul_4bit",
        prepare=lines(
            "outputs, inputs = weight.shape",
            "group, pairs = inputs // scales.shape[1], (weight[:, ::2] | weight[:, 1::2] << 4).contiguous()",
            "packed = torch._dyn_quant_pack_4bit_weight(pairs, scales, bias, group, inputs, outputs)",
        ),
        call="torch._dyn_quant_matmul_4bit(x, packed, group, inputs, outputs)",
        sample=_dynamic_sample,
        reference=dynamic_int4_mm,
        dtypes=("float32",),
        variants=[{"group": 32}, {"group": 64}, {"bias": True}, {"rank": 3}, *FLAT],
    ),
    Operator(
        name="aten::_grouped_mm",
        call=either_way("torch._grouped_mm", input="x", mat2="weights", offs="ends"),
        sample=_grouped_sample,
        reference=grouped_mm,
        dtypes=DTYPES,
        variants=[{"ends": (0, 3, 3, 5)}, {"ends": (4,)}, KEYWORDS],
        limits=[_must_be_dense("stride", "x", "weights", "ends")],
    ),
]
OPERATORS = [replace(product, needs=NEEDS) for product in _PRODUCTS]
