"""The shapes of record that many families share."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from qtest.catalog.torchao.builders.samples import DTYPES, FLAT, floats, layer_sizes, near_limits
from qtest.defects import Raises
from qtest.operators import Arguments, Array, Close, Draw, Limit, Operator, Tensor
from qtest.reference.estimates import Estimate, Scheme

IMPORTS = "import torch.nn.functional as F\nimport torchao.quantization as Q"
PRIMITIVES = "from torchao.quantization import quant_primitives as P, utils as U"
MX_FORMATS = """\
from torchao.prototype import mx_formats as MX
from torchao.prototype.mx_formats import mx_tensor, nvfp4_tensor
from torchao.quantization.quantize_.common import KernelPreference"""
NEEDS = "torchao.prototype.mx_formats"
"""Imported once, ahead of the children. It brings the rest of torchao's quantization with it."""

LAYER = """\
layer = torch.nn.Linear(*weight.shape[::-1], device="meta")
layer.weight = torch.nn.Parameter(weight)
layer.bias = None if bias is None else torch.nn.Parameter(bias)
model = torch.nn.Sequential(layer)"""

LIMITS = [
    Limit(
        "The casts to MX and NVFP4, and the older int4 layer, take contiguous tensors.",
        Raises(
            "^AssertionError: (unsupported|Only support contiguous data for now)$|expect A to be contiguous"
        ),
        lambda case: (
            re.search("(?i)mx|nvfp4|Int4WeightOnlyQAT", case.operator)
            and any(tensor.layout not in ("contiguous", "offset") for tensor in case.tensors())
        ),
    ),
    Limit(
        "An NF4 weight takes part in F.linear only.",
        Raises("^NotImplementedError: NF4Tensor dispatch: attempting to run aten.linear"),
        lambda case: case.options.get("call") == "aten",
    ),
]


def lines(*parts: str) -> str:
    return "\n".join(filter(None, parts))


def close(estimate: Estimate, dtype: str) -> Close:
    return Close(estimate.real, estimate.error, dtype)


def values_of(bias: Tensor | None) -> Array | None:
    return None if bias is None else bias.real


def either_way(function: str, **arguments: str) -> str:
    """A call with these arguments in this order, and by their names if the sample asks for ``keywords``."""
    named = ", ".join(f"{name}={value}" for name, value in arguments.items())
    return f"({function}({named}) if keywords else {function}({', '.join(arguments.values())}))"


def record(
    name: str,
    call: str,
    sample: Callable[..., Arguments],
    reference: Callable[..., object],
    variants: Sequence[Arguments] = (),
    dtypes: Sequence[str] = DTYPES,
) -> Operator:
    """A record whose call sees ``F`` and ``Q``. `dataclasses.replace` gives it any other field."""
    return Operator(
        name=name,
        call=lines(IMPORTS, call),
        sample=sample,
        reference=reference,
        variants=variants,
        dtypes=dtypes,
        also=("expanded",),
        limits=LIMITS,
        needs=NEEDS,
    )


@dataclass(frozen=True)
class RoundTrip:
    """Source that quantizes a matrix ``x`` and dequantizes it, and the scheme that it must follow.

    The matrix's sizes are ``multiples`` of these two. Tensors of the other ``ranks`` go through too.
    """

    name: str
    call: str
    scheme: Scheme
    multiples: tuple[int, int] = (1, 1)
    dtypes: Sequence[str] = DTYPES
    ranks: Sequence[int] = ()

    def sample(self, draw: Draw, fill: str = "", dtype: str | None = None, rank: int = 2) -> Arguments:
        _, *shape = layer_sizes(draw, self.multiples)
        return {"x": floats(draw, (3, *shape)[-rank:], fill, dtype)}

    def reference(self, x: Tensor, guarded: bool = True) -> Close:
        return close(self.scheme.rounded(x.real, x.dtype, guarded), x.dtype)

    def record(self) -> Operator:
        variants = [*FLAT, *near_limits(self.dtypes), *({"rank": rank} for rank in self.ranks)]
        made = record(self.name, self.call, self.sample, self.reference, variants, self.dtypes)
        return replace(made, without=("empty", "one_row", "below_vector", "large"))
