"""Linear layers with quantized inputs and outputs."""

from qtest.catalog.operators.builders.common import call_of
from qtest.catalog.operators.builders.fusions import LEAKY_RELU, PLAIN, RELU, TANH, Fusion, Static
from qtest.catalog.operators.builders.layers import LINEAR
from qtest.catalog.operators.builders.packed import as_wrapper, packed_operator
from qtest.operators import Operator

ARGUMENTS = "x, packed, scale, zero_point"
SIBLINGS = [
    call_of("quantized::linear", ARGUMENTS),
    call_of("quantized::linear_relu", ARGUMENTS),
    call_of("quantized::linear_dynamic", "x.dequantize() * 3, packed"),
    call_of("quantized::linear_unpack", "packed"),
]


def linear(fusion: Fusion, namespace: str = "quantized", backends: tuple[str, ...] | None = None) -> Operator:
    form = Static(LINEAR, fusion)
    name = f"{namespace}::{form.name}"
    call = call_of(name, ARGUMENTS + ", slope" * (fusion is LEAKY_RELU))
    return packed_operator(
        LINEAR,
        name=name,
        prepare=LINEAR.packing(namespace),
        call=call,
        sample=form.sample,
        reference=form.reference,
        siblings=[sibling for sibling in SIBLINGS if sibling != call],
        backends=backends,
    )


OPERATORS = [
    linear(PLAIN),
    linear(RELU),
    linear(LEAKY_RELU, backends=("onednn",)),
    linear(TANH, backends=("onednn",)),
    as_wrapper(linear(PLAIN, "_quantized")),
]
