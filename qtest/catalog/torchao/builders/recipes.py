"""A way to quantize a linear layer, and the two records that test it: of its weight, and of its output."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qtest.catalog.torchao.builders.records import (
    IMPORTS,
    LAYER,
    LIMITS,
    NEEDS,
    RoundTrip,
    close,
    lines,
    values_of,
)
from qtest.catalog.torchao.builders.samples import DTYPES, floats, layer_sizes
from qtest.operators import Arguments, Close, Draw, Operator, Source, Tensor
from qtest.reference.estimates import UNQUANTIZED, Estimate, Scheme, Unquantized, linear
from qtest.reference.floats import FLOATS
from qtest.reference.integer_schemes import Affine

CALLS = {
    "module": "model(x)",
    "function": "F.linear(x, model[0].weight, model[0].bias)",
    "keyword_bias": "F.linear(x, model[0].weight, bias=model[0].bias)",
    "keywords": "F.linear(input=x, weight=model[0].weight, bias=model[0].bias)",
    "aten": "torch.inference_mode()(torch.ops.aten.linear)(x, model[0].weight, model[0].bias)",
}
INPUTS: list[Arguments] = [
    {"bias": False},
    {"square": True},
    {"rank": 1},
    {"rank": 3},
    *({"fill": fill} for fill in ("zero_row", "constant", "positive")),
    {"weight_fill": "zero_row"},
    {"size": 1e-3},
    {"size": 2e3, "dtype": "float16"},
]


def layer_sample(
    draw: Draw,
    multiples: tuple[int, int],
    *,
    bias: bool = True,
    square: bool = False,
    rank: int = 2,
    fill: str = "",
    weight_fill: str = "",
    size: float = 4.0,
    dtype: str | None = None,
) -> dict[str, Tensor | None]:
    """``size`` and ``fill`` are those of the input."""
    tokens, outputs, inputs = layer_sizes(draw, multiples)
    if square:
        outputs = inputs
    return {
        "x": floats(draw, (3, tokens, inputs)[-rank:], fill, dtype, size),
        "weight": floats(draw, (outputs, inputs), weight_fill, dtype, 0.25),
        "bias": floats(draw, (outputs,), "positive", dtype, size / 4) if bias else None,
    }


def variants_for(dtypes: Sequence[str], variants: Sequence[Arguments]) -> list[Arguments]:
    return [options for options in variants if options.get("dtype", dtypes[0]) in dtypes]


def quantizing(config: str) -> str:
    return f"Q.quantize_(model, {config})"


def _with_zero_point_apart(tokens: Estimate, scheme: Affine, x: Tensor) -> Estimate:
    """An integer kernel sums the codes and the zero point separately, and rounds both sums."""
    scale, zero_point = scheme.qparams(x.real, x.dtype)
    return replace(tokens, error=tokens.error + 4 * FLOATS[x.dtype].unit * np.abs(scale * zero_point))


@dataclass(frozen=True)
class Recipe:
    """``source`` quantizes ``model``, whose only layer is ``layer``. The name starts with the config's.

    ``dense`` is source for the values of the quantized weight ``w``. A weight's sizes are ``multiples`` of
    these two.
    """

    name: str
    source: str
    weights: Scheme
    activations: Scheme = UNQUANTIZED
    multiples: tuple[int, int] = (1, 1)
    dtypes: Sequence[str] = DTYPES
    dense: str = "w.dequantize()"

    def records(self) -> list[Operator]:
        """A layer that rounds its input has the weight of one that does not, so its output says enough."""
        weight_only = isinstance(self.activations, Unquantized)
        return [self.weight_record(), self.linear_record()] if weight_only else [self.linear_record()]

    def weight_record(self) -> Operator:
        call = lines("weight, bias = x, None", LAYER, self.source, "w = model[0].weight", self.dense)
        return RoundTrip(f"{self.name}.weight", call, self.weights, self.multiples, self.dtypes).record()

    def linear_record(self) -> Operator:
        return Operator(
            name=f"{self.name}.linear",
            prepare=lines(IMPORTS, LAYER, self.source),
            call="torch.no_grad()(apply)(x)",
            sample=self.sample,
            reference=self.reference,
            variants=variants_for(self.dtypes, [*INPUTS, *({"call": name} for name in list(CALLS)[1:])]),
            dtypes=self.dtypes,
            limits=LIMITS,
            without=("one_row", "below_vector", "weight:offset", "bias:offset"),
            also=("expanded",),
            needs=NEEDS,
        )

    def sample(self, draw: Draw, call: str = "module", **options: Any) -> Arguments:
        return {**layer_sample(draw, self.multiples, **options), "apply": Source(f"lambda x: {CALLS[call]}")}

    def reference(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        guarded: bool = True,
        weight_factors: ArrayLike = 1.0,
        **_: object,
    ) -> Close:
        tokens = (
            self.activations.rounded(x.real, x.dtype, guarded) if x.values.size else Estimate.exactly(x.real)
        )
        if isinstance(self.activations, Affine) and x.values.size:
            tokens = _with_zero_point_apart(tokens, self.activations, x)
        weights = self.weights.rounded(weight.real, x.dtype, guarded).times(weight_factors)
        return close(linear(tokens, weights, values_of(bias), x.dtype), x.dtype)
