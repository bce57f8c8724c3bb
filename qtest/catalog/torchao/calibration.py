"""Quantization that looks at data first: observers, SmoothQuant, AWQ and HQQ."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from qtest.catalog.torchao.builders.blocks import squeezed
from qtest.catalog.torchao.builders.recipes import layer_sample, quantizing
from qtest.catalog.torchao.builders.records import LAYER, PRIMITIVES, close, lines, record, values_of
from qtest.catalog.torchao.builders.samples import DTYPES, FLAT, floats, layer_sizes
from qtest.catalog.torchao.configs import INT4_IMPORT, INT8, INT8_PER_TENSOR, THROUGH_THE_KERNEL
from qtest.catalog.torchao.primitives import scales
from qtest.operators import Anything, Arguments, Array, Close, Depending, Draw, Operator, Tensor
from qtest.reference.blocks import PER_COLUMN, PER_ROW, PER_TENSOR, Block, per_block, sizes, spread
from qtest.reference.estimates import UNQUANTIZED, Estimate, Scheme, linear
from qtest.reference.floats import FLOAT32
from qtest.reference.integer_schemes import Affine, Offset, integer_range, nearest_integers, steps
from qtest.reference.searches import fitted_offsets, fitted_scales, squared_errors

FLOAT32_ONLY = ("float32",)
FEW_SHAPES = ("empty", "ones", "one_channel", "one_row", "below_vector", "long_rows", "offset")
GRANULARITIES: dict[str, Block] = {
    "PerTensor()": PER_TENSOR,
    "PerAxis(0)": PER_ROW,
    "PerAxis(1)": PER_COLUMN,
    "PerGroup(8)": (8,),
}


def _observed_sample(
    draw: Draw,
    by: str = "PerAxis(0)",
    mapping: str = "ASYMMETRIC",
    target: str = "uint8",
    fill: str = "",
    **options: Any,
) -> Arguments:
    """The extremes lie in the middle batch, so that an observer must keep them past the last."""
    _, *shape = layer_sizes(draw, (1, 8) if "Group" in by else (1, 1))
    batches = [floats(draw, tuple(shape), fill, size=size) for size in (1.0, 2.0, 0.5)]
    return {"batches": batches, "by": by, "mapping": mapping, "target": target, "options": options}


def observing(observer: str) -> str:
    return lines(
        f"from torchao.quantization.observer import {observer}",
        "granularity = eval(by, vars(Q))",
        f"make = {observer}.with_args(Q.MappingType[mapping], getattr(torch, target))",
        "observer = make(granularity, **options)",
        "passed = [observer(batch) for batch in batches]",
        "scale, zero_point = observer.calculate_qparams()",
        "{'passed': passed, 'scale': scale, 'zero_point': zero_point.int()}",
    )


def _observer_scheme(by: str, mapping: str, target: str, options: Arguments) -> Affine:
    low, high = integer_range(target)
    scheme = Affine(options.get("quant_min", low), options.get("quant_max", high), GRANULARITIES[by])
    return replace(scheme, mapping=mapping, least_scale=options.get("eps"))  # type: ignore[arg-type]


def _min_max(batches: list[Tensor], as_one_block: bool = False, **given: Any) -> Arguments:
    scheme, x = _observer_scheme(**given), batches[0]
    if as_one_block:
        scheme = replace(scheme, block=PER_TENSOR)
    least = np.min([per_block(np.min, batch.real, scheme.block) for batch in batches], axis=0)
    most = np.max([per_block(np.max, batch.real, scheme.block) for batch in batches], axis=0)
    scale, zero_point = scheme.qparams_for_range(least, most, x.dtype)
    if not given["options"].get("keepdim"):
        scale, zero_point = (
            squeezed(each, x, list(sizes(scheme.block, x.shape))) for each in (scale, zero_point)
        )
    if as_one_block and not given["options"].get("keepdim"):
        scale, zero_point = scale.reshape(()), zero_point.reshape(())
    return {"passed": batches, "scale": scales(scale, x.dtype), "zero_point": Tensor(zero_point, "int32")}


def _least_error(batches: list[Tensor], **given: Any) -> Depending:
    """Of the symmetric ranges that it tries on one batch, the observer must take one that loses the least."""
    scheme, options = _observer_scheme(**given), given["options"]
    x = batches[0 if options.get("run_once") else -1].real
    peak = per_block(np.max, np.abs(x), scheme.block)
    reaches = [peak * (step + 1) / options["steps"] for step in range(options["steps"])]
    tried = [scheme.qparams_for_range(-reach, reach, "float32") for reach in reaches]
    errors = np.array(
        [squared_errors(x, scheme.rounded_with(x, *each, "float32"), scheme.block) for each in tried]
    )

    def expect(result: Arguments) -> Arguments:
        candidates = np.array([scale for scale, _ in tried])
        distance = np.abs(candidates - result["scale"].real.reshape(peak.shape))
        chosen = np.where(errors <= errors.min(0) * 1.001, distance, np.inf).argmin(0)
        scale = np.take_along_axis(candidates, chosen[None], 0).reshape(result["scale"].shape)
        return {"passed": batches, "scale": Close(scale, 8 * FLOAT32.unit * scale), "zero_point": Anything()}

    return Depending(expect)


OBSERVER_VARIANTS: list[Arguments] = [
    *({"by": by} for by in GRANULARITIES if by != "PerAxis(0)"),
    {"mapping": "SYMMETRIC", "target": "int8"},
    {"quant_min": 3, "quant_max": 100, "eps": 0.01},
]
OBSERVERS = [
    replace(
        record(
            "AffineQuantizedMinMaxObserver",
            observing("AffineQuantizedMinMaxObserver"),
            _observed_sample,
            _min_max,
            [*OBSERVER_VARIANTS, {"keepdim": True}, *FLAT],
        ),
        without=("empty", "ones", "one_row", "below_vector", "long_rows"),
    ),
    replace(
        record(
            "AffineQuantizedMSEObserver",
            observing("AffineQuantizedMSEObserver"),
            partial(_observed_sample, mapping="SYMMETRIC", target="int3", steps=7),
            _least_error,
            [{"by": "PerTensor()"}, {"by": "PerGroup(8)"}, {"run_once": True}, {"fill": "negative"}],
            FLOAT32_ONLY,
        ),
        without=FEW_SHAPES,
    ),
]


def _calibrated_sample(
    draw: Draw, alpha: float | None = 0.5, running: bool = False, **options: Any
) -> Arguments:
    given: dict[str, Any] = layer_sample(draw, (16, 32), **options)
    x = given.pop("x")
    return {**given, "batches": [x, floats(draw, x.shape)], "alpha": alpha, "running": running}


def calibrating(config: str, imports: str) -> str:
    """``config`` is source that takes ``step``."""
    return lines(
        imports,
        LAYER,
        quantizing(f"(lambda step: {config})('prepare')"),
        "observed = [model(batch) for batch in batches]",
        quantizing(f"(lambda step: {config})('convert')"),
        "w = model[0].weight",
        "{'observed': observed[0], 'factors': 1 / w.act_pre_scale, 'output': model(batches[0])}",
    )


def _rescaled(
    factors: Close,
    weights: Scheme,
    activations: Scheme,
    batches: list[Tensor],
    weight: Tensor,
    bias: Tensor | None,
) -> Depending:
    """The weight's columns are multiplied by the factors that were chosen, and the input's divided."""

    def expect(result: Arguments) -> Arguments:
        x, chosen, offset = batches[0].real, result["factors"].real, values_of(bias)
        tokens, scaled = (
            activations.rounded(x / chosen, "float32"),
            weights.rounded(weight.real * chosen, "float32"),
        )
        exact = linear(Estimate.exactly(x), Estimate.exactly(weight.real), offset, "float32")
        output = linear(tokens, scaled, offset, "float32", roundings=16)
        return {"observed": close(exact, "float32"), "factors": factors, "output": close(output, "float32")}

    return Depending(expect)


def _tokens(batches: list[Tensor]) -> Array:
    return np.vstack([batch.real.reshape(-1, batch.shape[-1]) for batch in batches])


def _smoothed(
    batches: list[Tensor], weight: Tensor, bias: Tensor | None, alpha: float | None, static: bool, **_: Any
) -> Depending:
    tokens, factors = _tokens(batches), np.ones(weight.shape[1])
    if alpha is not None:
        of_tokens, of_weight = (np.abs(each).max(0) + 2.0**-23 for each in (tokens, weight.real))
        factors = of_tokens**alpha / of_weight ** (1 - alpha)
    weights, activations = INT8, INT8
    if static:
        scale, _zero = INT8_PER_TENSOR.qparams(tokens / factors, "float32")
        weights, activations = INT8_PER_TENSOR, replace(INT8, static=(scale.item(), 0))
    return _rescaled(Close(factors, 16 * FLOAT32.unit * factors), weights, activations, batches, weight, bias)


def smooth_quant(name: str, base: str) -> Operator:
    call = calibrating(
        f"SmoothQuantConfig({base}, step, alpha, running)",
        "from torchao.prototype.smoothquant import SmoothQuantConfig",
    )
    variants: list[Arguments] = [
        {"alpha": 0.75},
        {"alpha": None},
        {"running": True},
        {"bias": False},
        {"rank": 3},
    ]
    reference = partial(_smoothed, static=name == "static")
    made = record(f"SmoothQuantConfig.{name}", call, _calibrated_sample, reference, variants, FLOAT32_ONLY)
    return replace(made, without=FEW_SHAPES, also=())


AWQ_RATIOS = 5


def _searched(
    scheme: Scheme, batches: list[Tensor], weight: Tensor, bias: Tensor | None, **_: Any
) -> Depending:
    """The factors are a power of each input's mean magnitude: the one that loses the least."""
    tokens = _tokens(batches)
    powers = [np.maximum(np.abs(tokens).mean(0) ** (step / AWQ_RATIOS), 1e-4) for step in range(AWQ_RATIOS)]
    candidates = [power / np.sqrt(power.max() * power.min()) for power in powers]
    losses = []
    for factors in candidates:
        output = linear(
            Estimate.exactly(tokens / factors),
            scheme.rounded(weight.real * factors, "float32"),
            None,
            "float32",
        )
        distance = np.abs(output.real - tokens @ weight.real.T)
        losses.append([(np.maximum(distance + side * output.error, 0) ** 2).mean() for side in (-1, 1)])
    best = [
        factors
        for factors, (least, _) in zip(candidates, losses, strict=True)
        if least <= np.min(losses, 0)[1]
    ]

    def expect(result: Arguments) -> Depending:
        factors = min(best, key=lambda each: np.abs(each - result["factors"].real).max())
        return _rescaled(
            Close(factors, 32 * FLOAT32.unit * factors), scheme, UNQUANTIZED, batches, weight, bias
        )

    return Depending(expect)


def awq(name: str, base: str, scheme: Scheme) -> Operator:
    imports = lines(INT4_IMPORT, "from torchao.prototype.awq import AWQConfig")
    call = calibrating(f"AWQConfig({base}, step, {AWQ_RATIOS})", imports)
    variants: list[Arguments] = [{"bias": False}, {"rank": 3}, {"fill": "positive"}]
    made = record(
        f"AWQConfig.{name}", call, _calibrated_sample, partial(_searched, scheme), variants, FLOAT32_ONLY
    )
    return replace(made, without=FEW_SHAPES, also=())


def _weight_sample(draw: Draw, fill: str = "") -> Arguments:
    return {"weight": floats(draw, layer_sizes(draw, (16, 32))[1:], fill), "bias": None}


def _no_worse(values: Array, weight: Array, fitted: Array, error: Any) -> None:
    """A search that rounds a tie the other way takes another path, so only its outcome is compared."""
    lost, expected = (float(error(each - weight).mean()) for each in (values, fitted))
    assert abs(lost - expected) <= 0.02 * expected + 1e-7, (
        f"the fit loses {lost:.4g}, expected {expected:.4g}"
    )


def _scale_only(weight: Tensor, **_: Any) -> Depending:
    def expect(result: Arguments) -> Arguments:
        scale = spread(result["scale"].real, weight.shape)
        _no_worse(result["codes"].real * scale, weight.real, fitted_scales(weight.real, 32, -8, 7), np.square)
        codes = nearest_integers(steps(weight.real, scale, weight.dtype), -8, 7)
        return {"scale": Anything(), "codes": close(codes, "int8")}

    return Depending(expect)


def _with_offsets(weight: Tensor, **_: Any) -> Depending:
    def expect(values: Tensor) -> Anything:
        _no_worse(values.real, weight.real, fitted_offsets(weight.real, 32, 15), np.abs)
        return Anything()

    return Depending(expect)


def hqq(name: str, source: str, reference: Any, variants: list[Arguments]) -> Operator:
    made = record(name, lines(PRIMITIVES, LAYER, source), _weight_sample, reference, variants, DTYPES[:1])
    return replace(made, without=FEW_SHAPES, also=())


def _hessian(batches: list[Tensor], weight: Tensor, bias: Tensor | None, **_: Any) -> Arguments:
    """Twice the mean over sequences of each one's products of inputs. A matrix is one sequence."""
    tokens, sequences = (
        Estimate.exactly(_tokens(batches)),
        sum(len(x.real) if x.ndim > 2 else 1 for x in batches),
    )
    output = linear(
        Estimate.exactly(batches[0].real), Estimate.exactly(weight.real), values_of(bias), "float32"
    )
    hessian = linear(tokens.T, tokens.T, None, "float32", roundings=16).times(2 / sequences)
    return {"observed": close(output, "float32"), "hessian": close(hessian, "float32")}


GPTQ = record(
    "GPTQConfig.observe",
    lines(
        "with torch._inductor.config.patch({'eager_numerics.division_rounding': False}):",
        "    from torchao.prototype.gptq import GPTQConfig",
        LAYER,
        quantizing("GPTQConfig('observe', Q.Int8WeightOnlyConfig())"),
        "observed = [model(batch) for batch in batches]",
        "{'observed': observed[0], 'hessian': layer.weight.hessian}",
    ),
    _calibrated_sample,
    _hessian,
    [{"bias": False}, {"rank": 3}],
    FLOAT32_ONLY,
)

OPERATORS = [
    *OBSERVERS,
    replace(GPTQ, without=(*FEW_SHAPES, "weight:transposed", "weight:strided"), also=()),
    smooth_quant("dynamic", "Q.Int8DynamicActivationInt8WeightConfig()"),
    smooth_quant("static", "Q.Int8StaticActivationInt8WeightConfig(granularity=Q.PerTensor())"),
    awq("int4", "PrototypeInt4WeightOnlyConfig(32)", Offset((32,))),
    awq("int8", "Q.Int8WeightOnlyConfig()", INT8),
    hqq(
        "IntxWeightOnlyConfig.hqq",
        lines(
            quantizing(
                "Q.IntxWeightOnlyConfig(torch.int4, Q.PerGroup(32), "
                "intx_choose_qparams_algorithm='hqq_scale_only')"
            ),
            "{'scale': layer.weight.scale, 'codes': layer.weight.qdata}",
        ),
        _scale_only,
        FLAT,
    ),
    hqq(
        "PrototypeInt4WeightOnlyConfig.hqq",
        lines(
            INT4_IMPORT,
            quantizing("PrototypeInt4WeightOnlyConfig(32, 'hqq')"),
            "w = layer.weight",
            THROUGH_THE_KERNEL,
        ),
        _with_offsets,
        [{"fill": "zero_row"}, {"fill": "positive"}],
    ),
]
