"""Quantization-aware training: the prepared layer, its gradients, and the converted layer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qtest.catalog.torchao.builders.gradients import bias_gradient, rows, training_record
from qtest.catalog.torchao.builders.recipes import quantizing
from qtest.catalog.torchao.builders.records import MX_FORMATS, close, lines, values_of
from qtest.catalog.torchao.builders.samples import WIDE_DTYPES
from qtest.catalog.torchao.configs import GROUPS_OF_32, INT4_GROUPS, TOKENS
from qtest.operators import Arguments, Array, Operator, Tensor
from qtest.reference.blocks import PER_TENSOR, Block, per_block, spread
from qtest.reference.estimates import UNQUANTIZED, Estimate, Scheme, linear
from qtest.reference.float_schemes import Float8, Microscaling
from qtest.reference.floats import FLOATS
from qtest.reference.integer_schemes import Affine, Offset, within

IMPORT = "from torchao.quantization import qat"


def _unless(free: Array, gradient: Estimate) -> Estimate:
    return replace(gradient, error=np.where(free, np.inf, gradient.error))


def _but_for_ends(gradient: Estimate, x: Array, block: Block) -> Estimate:
    """A scheme that differentiates its scale adds a term at the ends of each block, so any number will do."""
    least, most = (spread(per_block(reduce, x, block), x.shape) for reduce in (np.min, np.max))
    return _unless((x == least) | (x == most), gradient)


def _passed_through(dtype: str, gradient: Estimate, scale: Array) -> Estimate:
    """The gradient, after it was multiplied by the scale, held in that dtype, and divided again."""
    ends = (FLOATS[dtype].cast((gradient.real + side * gradient.error) * scale) for side in (-1, 1))
    return Estimate.between(*ends).times(1 / scale)


@dataclass(frozen=True)
class StraightThrough:
    """The estimator, and the ways in which defects change it.

    If ``narrowed``, gradients pass through float8. A ``margin`` at each end of the range passes none.
    """

    guarded: bool = True
    narrowed: bool = False
    margin: int = 0

    @np.errstate(all="ignore")
    def gradient(self, scheme: Scheme, x: Array, dtype: str, of_rounded: Estimate) -> Estimate:
        match scheme:
            case Affine():
                scale, zero_point = scheme.qparams(x, dtype)
                if not self.guarded:
                    of_rounded = _passed_through(dtype, of_rounded, spread(scale, x.shape)).held_in(dtype)
                codes = scheme.unbounded_codes(x, scale, zero_point, dtype)
                return self._masked(of_rounded, codes, scheme.low, scheme.high)
            case Offset():
                codes = scheme.codes(x, *scheme.qparams(x, dtype), dtype)
                return _but_for_ends(
                    self._masked(of_rounded, codes, 0, 2 * scheme.middle - 1), x, scheme.block
                )
            case Float8():
                if self.narrowed:
                    scale = spread(scheme.scales(x, dtype), x.shape)
                    of_rounded = _passed_through(scheme.element, of_rounded, scale).held_in(dtype)
                return _but_for_ends(of_rounded, x, scheme.block)
        return of_rounded

    def _masked(self, gradient: Estimate, codes: Estimate, low: int, high: int) -> Estimate:
        """Masking turns NaN into 0, where a product does not."""
        passes = within(codes, low + self.margin, high - self.margin)
        return _unless(np.isnan(gradient.real) & (passes.real < 1), gradient.product(passes))


@dataclass(frozen=True)
class Training:
    """``prepare`` and ``convert`` are source. The converted layer must compute what the prepared one did."""

    name: str
    prepare: str
    convert: str
    weights: Scheme
    activations: Scheme = UNQUANTIZED
    multiples: tuple[int, int] = GROUPS_OF_32
    dtypes: Sequence[str] = WIDE_DTYPES
    bias: bool = True

    def reference(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        gradient: Tensor,
        weight_grid: tuple[Array, Array] | None = None,
        **flaws: Any,
    ) -> Arguments:
        """``weight_grid`` holds the scales and zero points of the weight, if a defect makes them others."""
        dtype, back, scheme = x.dtype, Estimate.exactly(rows(gradient)), self.weights
        if weight_grid and isinstance(scheme, Affine):
            scheme = replace(scheme, static=weight_grid)
        estimator = StraightThrough(**flaws)
        tokens = self.activations.rounded(rows(x), dtype, estimator.guarded)
        weights = scheme.rounded(weight.real, dtype, estimator.guarded)

        def output(weights: Estimate) -> Any:
            return close(linear(tokens, weights, values_of(bias), dtype).reshape(*gradient.shape), dtype)

        of_x = estimator.gradient(self.activations, rows(x), dtype, linear(back, weights.T, None, dtype))
        of_weight = estimator.gradient(scheme, weight.real, dtype, linear(back.T, tokens.T, None, dtype))
        expected = {
            "output": output(weights),
            "x": close(of_x.reshape(*x.shape), dtype),
            "weight": close(of_weight, dtype),
            "bias": bias and close(bias_gradient(gradient), dtype),
        }
        if self.convert:
            expected["converted"] = output(self.weights.rounded(weight.real, dtype))
        return expected

    def record(self) -> Operator:
        converted = self.convert and lines(self.convert, "results['converted'] = model(x.detach())")
        prepare = lines(IMPORT, self.prepare)
        return training_record(
            self.name, prepare, self.reference, self.multiples, self.dtypes, converted, self.bias
        )


def from_base(
    name: str, base: str, *details: Any, converts: bool = True, imports: str = "", **fields: Any
) -> Training:
    """Training for the config ``base``. One whose tensor needs a GPU is not converted."""
    prepare, convert = (
        quantizing(f"qat.QATConfig({base}, step={step!r})") for step in ("prepare", "convert")
    )
    return Training(
        f"QATConfig.{name}", lines(imports, prepare), convert if converts else "", *details, **fields
    )


def from_fake_quantizers(name: str, configs: str, *details: Any, **fields: Any) -> Training:
    return Training(f"QATConfig.{name}", quantizing(f"qat.QATConfig({configs})"), "", *details, **fields)


def two_step(name: str, arguments: str, *details: Any, **fields: Any) -> Training:
    prepare = lines(f"quantizer = qat.{name}({arguments})", "quantizer.prepare(model)")
    return Training(f"{name}.linear", prepare, "quantizer.convert(model)", *details, **fields)


_INTX = "qat.IntxFakeQuantizeConfig"
_FLOAT8 = "Q.Float8DynamicActivationFloat8WeightConfig"
_IN_FLOAT32 = replace(INT4_GROUPS, scale_dtype="float32")
_TOKENS_IN_FLOAT32 = replace(TOKENS, scale_dtype="float32", least_scale=2.0**-23)
_RCEIL = Microscaling(scaling="RCEIL")

TRAININGS = [
    from_base("int4_weights", "Q.IntxWeightOnlyConfig(torch.int4, Q.PerGroup(32))", INT4_GROUPS),
    from_base("int8_weights", "Q.IntxWeightOnlyConfig()", Affine()),
    from_base("int8_int4", "Q.Int8DynamicActivationIntxWeightConfig(torch.int4)", INT4_GROUPS, TOKENS),
    from_base(
        "offset_weights", "Q.Int4WeightOnlyConfig(32)", Offset((32,)), converts=False, dtypes=("float32",)
    ),
    from_base("float8_per_row", f"{_FLOAT8}(granularity=Q.PerRow())", Float8(), Float8(), converts=False),
    from_base(
        "float8_per_tensor",
        f"{_FLOAT8}(torch.float8_e5m2, activation_value_lb=8.0)",
        Float8(block=PER_TENSOR),
        Float8("float8_e5m2", PER_TENSOR, least_peak=8.0),
        converts=False,
    ),
    from_base(
        "mx",
        "MX.MXDynamicActivationMXWeightConfig(kernel_preference=KernelPreference.EMULATED)",
        _RCEIL,
        _RCEIL,
        imports=MX_FORMATS,
        dtypes=("bfloat16",),
    ),
    from_fake_quantizers(
        "int2_channels",
        f"weight_config={_INTX}(torch.int2, 'per_channel')",
        Affine(-2, 1, scale_dtype="float32"),
    ),
    from_fake_quantizers(
        "asymmetric_weights",
        f"weight_config={_INTX}(torch.uint4, group_size=32, is_symmetric=False)",
        Affine(0, 15, (32,), "ASYMMETRIC", 1e-6),
        dtypes=("float32",),
    ),
    from_fake_quantizers(
        "float_zero_points",
        f"weight_config={_INTX}(torch.uint4, group_size=32, is_symmetric=False, "
        "zero_point_precision=torch.float32, zero_point_domain=Q.ZeroPointDomain.FLOAT)",
        Offset((32,)),
        dtypes=("float32",),
    ),
    from_fake_quantizers(
        "activations_only",
        f"activation_config={_INTX}(torch.uint8, 'per_token', is_symmetric=False, eps=0.01)",
        UNQUANTIZED,
        Affine(0, 255, mapping="ASYMMETRIC", least_scale=0.01, scale_dtype="float32"),
    ),
    Training(
        "IntXQuantizationAwareTrainingConfig.int4",
        quantizing(f"qat.IntXQuantizationAwareTrainingConfig(None, {_INTX}(torch.int4, group_size=32))"),
        lines(
            quantizing("qat.FromIntXQuantizationAwareTrainingConfig()"),
            quantizing("Q.IntxWeightOnlyConfig(torch.int4, Q.PerGroup(32))"),
        ),
        INT4_GROUPS,
        dtypes=("float32",),
    ),
    two_step("Int8DynActInt4WeightQATQuantizer", "32", _IN_FLOAT32, _TOKENS_IN_FLOAT32, dtypes=("float32",)),
    two_step(
        "Int4WeightOnlyQATQuantizer",
        "32, 2",
        Offset((32,)),
        multiples=(16, 32),
        dtypes=("bfloat16",),
        bias=False,
    ),
    replace(
        two_step(
            "Float8ActInt4WeightQATQuantizer", "32, torch.float32", _IN_FLOAT32, Float8(), dtypes=("float32",)
        ),
        convert="",
    ),
]

OPERATORS = [training.record() for training in TRAININGS]
