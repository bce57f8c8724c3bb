"""The affine and float8 primitives: choosing parameters, quantizing, dequantizing and fake quantizing."""

from dataclasses import replace
from typing import Any

import numpy as np

from qtest.catalog.torchao.builders.blocks import BLOCKS, blocked, squeezed
from qtest.catalog.torchao.builders.records import PRIMITIVES, close, either_way, lines, record
from qtest.catalog.torchao.builders.samples import DTYPES, FLAT, near_limits
from qtest.operators import Arguments, Close, Draw, Operator, Tensor
from qtest.reference.blocks import per_block, spread
from qtest.reference.estimates import Estimate
from qtest.reference.float_schemes import Float8, nearest_elements
from qtest.reference.floats import FLOAT32, FLOATS
from qtest.reference.integer_schemes import Affine, Offset, integer_range, nearest_integers, steps, within

KEYWORDS: Arguments = {"keywords": True}
TARGETS: list[Arguments] = [{"target": "uint8"}, {"target": "uint4"}, {"bounds": (-5, 9)}]
EDGES: list[Arguments] = [*FLAT, *near_limits(DTYPES)]
SETUP = lines(
    "from functools import partial",
    PRIMITIVES,
    "target_dtype, (low, high) = getattr(torch, target), bounds or (None, None)",
)
RANGE = {"quant_min": "low", "quant_max": "high"}


def scheme_of(block: list[int], target: str, bounds: tuple[int, int] | None, **fields: Any) -> Affine:
    return Affine(*(bounds or integer_range(target)), block, **fields)


def scales(real: Any, dtype: str) -> Close:
    return Close(real, 2 * FLOAT32.spacing(real), dtype)


def _primitive(name: str, call: str, *details: Any) -> Operator:
    made = record(name, lines(SETUP, call), *details)
    return replace(made, without=("empty", "one_row", "below_vector", "long_rows", "large", "scale:strided"))


def _choosing_sample(
    draw: Draw,
    mapping: str = "ASYMMETRIC",
    target: str = "int8",
    bounds: tuple[int, int] | None = None,
    eps: float | None = None,
    scale_dtype: str | None = None,
    keepdim: bool = False,
    keywords: bool = False,
    **options: Any,
) -> Arguments:
    choices = {"mapping": mapping, "target": target, "bounds": bounds, "eps": eps, "scale_dtype": scale_dtype}
    return {**blocked(draw, **options), **choices, "keepdim": keepdim, "keywords": keywords}


def _chosen(x: Tensor, block: list[int], guarded: bool = True, **given: Any) -> list[Any]:
    fields = {"mapping": given["mapping"], "least_scale": given["eps"], "scale_dtype": given["scale_dtype"]}
    scheme = scheme_of(block, given["target"], given["bounds"], **fields)
    qparams = scheme.qparams(x.real, x.dtype, guarded)
    scale, zero_point = qparams if given["keepdim"] else (squeezed(each, x, block) for each in qparams)
    return [scales(scale, given["scale_dtype"] or x.dtype), Tensor(zero_point, "int32")]


def _chosen_offsets(x: Tensor, block: list[int], guarded: bool = True, **given: Any) -> list[Close]:
    bits = int(given["target"].removeprefix("uint"))
    scheme = Offset(block, bits, given["eps"] or FLOATS[x.dtype].smallest_normal)
    return [scales(squeezed(each, x, block), x.dtype) for each in scheme.qparams(x.real, x.dtype, guarded)]


def _chosen_without_zero(x: Tensor, block: list[int], guarded: bool = True, **given: Any) -> list[Any]:
    """The scale of the scheme with offsets, and an integer zero point."""
    scale, cast = _chosen_offsets(x, block, guarded, **given)[0], FLOATS[x.dtype].cast
    least = squeezed(per_block(np.min, x.real, block), x, block)
    return [
        scale,
        Tensor(np.clip(-np.rint(cast(least / scale.real)), *integer_range(given["target"])), "int32"),
    ]


def _choosing_call(function: str, **first: str) -> str:
    common = {"mapping_type": "Q.MappingType[mapping]", "block_size": "block", "target_dtype": "target_dtype"}
    kept = {"eps": "eps", "scale_dtype": "scale_dtype and getattr(torch, scale_dtype)"}
    return either_way(function, **first, **common, **RANGE, **kept)


def _unsigned_sample(draw: Draw, target: str = "uint4", **options: Any) -> Arguments:
    return _choosing_sample(draw, target=target, **options)


MAPPINGS: list[Arguments] = [
    {"mapping": mapping, **more}
    for mapping in ("SYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR")
    for more in ({}, {"fill": "negative"}, {"fill": "positive"}, {"fill": "zero_row"}, {"bounds": (-5, 9)})
]
CHOICES = [
    *MAPPINGS,
    *TARGETS,
    *({"target": f"{sign}int{bits}"} for sign in ("", "u") for bits in range(1, 8)),
    {"mapping": "SYMMETRIC", "target": "uint8"},
    {"eps": 0.004},
    {"scale_dtype": "bfloat16"},
    KEYWORDS,
    *EDGES,
]
UNSIGNED_CHOICES = [*BLOCKS, {"target": "uint8"}, {"eps": 0.05}, KEYWORDS, *EDGES]

_FROM_RANGE = _choosing_call(
    "Q.choose_qparams_affine_with_min_max", min_val="x.amin(-1)", max_val="x.amax(-1)"
)
CHOOSING = [
    replace(
        _primitive(
            "choose_qparams_affine",
            _choosing_call("partial(Q.choose_qparams_affine, keepdim=keepdim)", input="x"),
            _choosing_sample,
            _chosen,
            [*BLOCKS, *({**block, "keepdim": True} for block in BLOCKS), *CHOICES],
        ),
        invalid={
            "a range beyond the dtype": {"bounds": (-129, 127)},
            "a range above the dtype": {"bounds": (0, 128)},
            "a float target": {"target": "float32"},
            "a block of another rank": {"block": [1]},
            "a block that does not divide": {"block": [1, 5]},
        },
    ),
    replace(
        _primitive(
            "choose_qparams_affine_with_min_max",
            lines(f"scale, zero_point = {_FROM_RANGE}", "scale, zero_point.int()"),
            _choosing_sample,
            _chosen,
            CHOICES,
        ),
        without=("empty", "ones", "one_channel"),
    ),
    _primitive(
        "choose_qparams_affine_tinygemm",
        _choosing_call("P._choose_qparams_affine_tinygemm", input="x"),
        _unsigned_sample,
        _chosen_offsets,
        UNSIGNED_CHOICES,
    ),
    _primitive(
        "choose_qparams_affine_dont_preserve_zero",
        _choosing_call("P._choose_qparams_affine_dont_preserve_zero", input="x"),
        _unsigned_sample,
        _chosen_without_zero,
        UNSIGNED_CHOICES,
    ),
]


def _grid_sample(
    draw: Draw,
    domain: str,
    target: str = "int8",
    bounds: tuple[int, int] | None = None,
    coverage: float = 0.8,
    ties: bool = False,
    keywords: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """The grid has that ``coverage`` of each block. With ``ties``, every value lies between two steps."""
    given = blocked(draw, **options)
    x, held = given["x"], FLOATS[given["x"].dtype]
    low, high = bounds or integer_range(target)
    peak = per_block(np.max, np.abs(x.real), given["block"])
    scale = held.cast(np.maximum(2 * coverage * peak / (high - low), 2.0**-13))
    if ties:
        scale = np.full(scale.shape, 0.25)
        given["x"] = replace(x, values=(draw.rng.integers(-20, 20, x.shape) + 0.5).astype(np.float32) / 4)
    shift = draw.rng.integers(-2, 3, scale.shape)
    zero_points = {
        "INT": Tensor(shift + (low + high + 1) // 2, "int32"),
        "FLOAT": Tensor(held.cast(shift * scale), x.dtype),
        "NONE": None,
    }
    grid = {"scale": Tensor(scale, x.dtype), "zero_point": zero_points[domain], "domain": domain}
    return {**given, **grid, "target": target, "bounds": bounds, "ties": ties, "keywords": keywords}


def _unbounded_codes(x: Tensor, scale: Tensor, zero_point: Tensor | None, **given: Any) -> Estimate:
    low, high = given["bounds"] or integer_range(given["target"])
    step, zero = (spread(each.real, x.shape) if each else 0.0 for each in (scale, zero_point))
    if given["domain"] == "FLOAT":
        reach = np.abs(x.real) / step + (high - low) + np.abs(zero / step)
        position = Estimate((x.real - zero) / step + (low + high + 1) / 2, 3 * FLOATS[x.dtype].unit * reach)
        zero = 0.0
    else:
        position = steps(x.real, np.asarray(step), x.dtype)
    codes = nearest_integers(Estimate.exactly(position.real) if given["ties"] else position, -np.inf, np.inf)
    # Beyond the integers that the dtype holds, adding the zero point rounds once more.
    coarseness = np.floor(FLOATS[x.dtype].spacing(np.abs(codes.real + zero) + codes.error) / 2)
    return Estimate(codes.real + zero, codes.error + coarseness)


def _codes(**given: Any) -> Estimate:
    return nearest_integers(_unbounded_codes(**given), *(given["bounds"] or integer_range(given["target"])))


def _values(codes: Estimate, scale: Tensor, zero_point: Tensor | None, **given: Any) -> Estimate:
    low, high = given["bounds"] or integer_range(given["target"])
    step, zero = (spread(each.real, codes.real.shape) if each else 0.0 for each in (scale, zero_point))
    if given["domain"] != "FLOAT":
        return Estimate(codes.real - zero, codes.error).times(step).held_in(scale.dtype)
    scaled = Estimate(codes.real - (low + high + 1) / 2, codes.error).times(step).held_in(scale.dtype)
    return Estimate(scaled.real + zero, scaled.error).held_in(scale.dtype)


def _stored_in(target: str) -> str:
    return "uint8" if target.startswith("uint") else target


def _quantized(**given: Any) -> Close:
    return close(_codes(**given), _stored_in(given["target"]))


def _dequantized(x: Tensor, **given: Any) -> Close:
    return close(_values(Estimate.exactly(x.real), **given), given["scale"].dtype)


def _fake_quantized(margin: int = 0, **given: Any) -> dict[str, Any]:
    """The gradient of the sum is 1 for the codes in range, but for a ``margin`` at each end."""
    low, high = given["bounds"] or integer_range(given["target"])
    inside, dtype = within(_unbounded_codes(**given), low + margin, high - margin), given["x"].dtype
    return {
        "output": close(_values(_codes(**given), **given), dtype),
        "gradient": Close(inside.real, inside.error + 4 * FLOATS[dtype].unit, dtype),
    }


def _on_a_grid(domain: str, suffix: str) -> list[Operator]:
    """The primitives for one domain of zero points."""

    def sample(draw: Draw, **options: Any) -> Arguments:
        return _grid_sample(draw, domain, **options)

    def codes_sample(draw: Draw, **options: Any) -> Arguments:
        given = _grid_sample(draw, domain, **options)
        low, high = given["bounds"] or integer_range(given["target"])
        codes = Tensor(draw.rng.integers(low, high + 1, given["x"].shape), _stored_in(given["target"]))
        return {**given, "x": codes}

    grid = {"input": "x", "block_size": "block", "scale": "scale", "zero_point": "zero_point"}
    prefix, variants = "P._" if suffix else "Q.", [*BLOCKS, *TARGETS, KEYWORDS]
    dequantize = f"partial({prefix}dequantize_affine{suffix}, output_dtype=scale.dtype)"
    fake = either_way(
        "P._fake_quantize_affine",
        **{**grid, "input": "x.requires_grad_()"},
        quant_dtype="target_dtype",
        **RANGE,
        zero_point_domain="Q.ZeroPointDomain[domain]",
    )
    return [
        _primitive(
            f"quantize_affine{suffix}",
            either_way(f"{prefix}quantize_affine{suffix}", **grid, output_dtype="target_dtype", **RANGE),
            sample,
            _quantized,
            [*variants, {"ties": True}, {"fill": "huge"}, *WIDE_TARGETS.get(domain, [])],
        ),
        _primitive(
            f"dequantize_affine{suffix}",
            either_way(dequantize, **grid, input_dtype="target_dtype", **RANGE),
            codes_sample,
            _dequantized,
            variants,
        ),
        _primitive(
            f"fake_quantize_affine{suffix}",
            lines(f"y = {fake}", "{'output': y, 'gradient': torch.autograd.grad(y.sum(), x)[0]}"),
            sample,
            _fake_quantized,
            [*variants, {"ties": True}],
        ),
    ]


WIDE_TARGETS: dict[str, list[Arguments]] = {
    "INT": [
        {"target": "int16", "dtype": "float32"},
        {"target": "int16", "dtype": "bfloat16", "size": 64.0},
        {"target": "int32", "dtype": "float32", "size": 2.0**24},
    ],
}


def _masked(**given: Any) -> list[Close]:
    expected = _fake_quantized(**given)
    return [expected["output"], replace(expected["gradient"], dtype="bool")]


CACHEMASK = _primitive(
    "fake_quantize_affine_cachemask",
    "P._fake_quantize_affine_cachemask(x, block, scale, zero_point, target_dtype, low, high)",
    lambda draw, bounds=(-8, 7), **options: _grid_sample(draw, "INT", bounds=bounds, **options),
    _masked,
    [{"coverage": 2.0}, {"bounds": None}],
)


def _float8_sample(
    draw: Draw,
    element: str = "float8_e4m3fn",
    peaks: tuple[float | None, float | None] = (None, None),
    keywords: bool = False,
    **options: Any,
) -> dict[str, Any]:
    return {**blocked(draw, **options), "element": element, "peaks": peaks, "keywords": keywords}


def _float8_scales(x: Tensor, block: list[int], element: str, guarded: bool = True, **given: Any) -> Close:
    least, most = given["peaks"]
    scheme = Float8(element, block, least or 0.0, most or np.inf)
    return scales(scheme.scales(x.real, x.dtype, guarded), "float32")


def _scaled_sample(draw: Draw, **options: Any) -> dict[str, Any]:
    """The largest values of each block saturate."""
    given = _float8_sample(draw, **options)
    scale = Float8(given["element"], given["block"]).scales(given["x"].real, "float32")
    return {**given, "scale": Tensor(FLOAT32.cast(0.8 * scale))}


def _elements(x: Tensor, scale: Tensor, element: str, **_: Any) -> Close:
    return close(nearest_elements(x.real / spread(scale.real, x.shape), FLOATS[element], 2), element)


def _elements_sample(draw: Draw, **options: Any) -> Arguments:
    given = _scaled_sample(draw, **options)
    elements = FLOATS[given["element"]].cast(_elements(**given).real)
    return {**given, "x": Tensor(elements, given["element"]), "dtype": draw.dtype}


def _scaled_back(x: Tensor, scale: Tensor, dtype: str, **_: Any) -> Close:
    return close(Estimate.exactly(x.real * spread(scale.real, x.shape)).held_in(dtype), dtype)


def _float8(name: str, call: str, *details: Any) -> Operator:
    return replace(record(name, lines(PRIMITIVES, call), *details), without=CACHEMASK.without)


ELEMENTS: list[Arguments] = [{"element": f"float8_{name}"} for name in ("e5m2", "e4m3fnuz", "e5m2fnuz")]
FLOAT8 = [
    _float8(
        "choose_scale_float8",
        either_way(
            "P._choose_scale_float8",
            tensor="x",
            block_size="block",
            float8_dtype="getattr(torch, element)",
            scale_dtype="torch.float32",
            hp_value_lb="peaks[0]",
            hp_value_ub="peaks[1]",
        ),
        _float8_sample,
        _float8_scales,
        [*BLOCKS, *ELEMENTS, {"peaks": (0.75, None)}, {"peaks": (None, 0.125)}, KEYWORDS, *EDGES],
    ),
    *(
        operator
        for suffix in ("", "_non_decomposed")
        for operator in (
            _float8(
                f"quantize_affine_float8{suffix}",
                either_way(
                    f"P._quantize_affine_float8{suffix}",
                    tensor="x",
                    scale="scale",
                    float8_dtype="getattr(torch, element)",
                ),
                _scaled_sample,
                _elements,
                [*BLOCKS, *ELEMENTS, KEYWORDS],
            ),
            _float8(
                f"dequantize_affine_float8{suffix}",
                either_way(
                    f"P._dequantize_affine_float8{suffix}",
                    tensor="x",
                    scale="scale",
                    output_dtype="getattr(torch, dtype)",
                ),
                _elements_sample,
                _scaled_back,
                [*BLOCKS, *ELEMENTS, KEYWORDS],
            ),
        )
    ),
]

OPERATORS = [
    *CHOOSING,
    *_on_a_grid("INT", ""),
    *_on_a_grid("FLOAT", "_tinygemm"),
    *_on_a_grid("NONE", "_no_zero_point"),
    CACHEMASK,
    *FLOAT8,
]
