"""Convolutions with quantized inputs and outputs."""

from dataclasses import replace

from qtest.catalog.operators.builders.common import call_of
from qtest.catalog.operators.builders.fusions import ADD, ADD_RELU, PLAIN, RELU, Static
from qtest.catalog.operators.builders.layers import CONVS, TRANSPOSED_CONVS, Conv, Layer
from qtest.catalog.operators.builders.packed import as_wrapper, packed_operator
from qtest.operators import Operator

ARGUMENTS = "x, packed, scale, zero_point"


def conv(form: Static, overload: str = "", namespace: str = "quantized") -> Operator:
    layer, name = form.layer, f"{namespace}::{form.name}{overload}"
    siblings = [call_of(f"quantized::{layer.name}_dynamic", "x.dequantize() * 3, packed")]
    if layer in CONVS:
        siblings.append(f"torch.ops.quantized.{layer.name}{'_relu' * (form.fusion is PLAIN)}({ARGUMENTS})")
    return packed_operator(
        layer,
        name=name,
        prepare=layer.packing(namespace),
        call=call_of(name, ARGUMENTS),
        sample=form.sample,
        reference=form.reference,
        siblings=siblings,
    )


def legacy(form: Static) -> Operator:
    """The old overloads take the geometry again, and go by the packed one."""
    base = conv(form)
    arguments = "x, packed, stride, padding, dilation, groups, scale, zero_point"
    return as_wrapper(replace(base, call=call_of(base.name, arguments)))


def with_addend(form: Static) -> Operator:
    base = conv(form)
    call = call_of(base.name, "x, other, packed, scale, zero_point")
    return replace(base, call=call, backends=("onednn",))


def forms(*layers: Layer) -> list[Static]:
    return [Static(layer, fusion) for layer in layers for fusion in (PLAIN, RELU)]


OPERATORS = [
    *(conv(form) for form in forms(Conv(1))),
    *(conv(form, ".new") for form in forms(Conv(2), Conv(3))),
    *(legacy(form) for form in forms(Conv(2), Conv(3))),
    *(with_addend(Static(Conv(2), fusion)) for fusion in (ADD, ADD_RELU)),
    *(conv(Static(layer)) for layer in TRANSPOSED_CONVS),
    *(
        as_wrapper(conv(form, namespace="_quantized"))
        for form in [*forms(Conv(2)), *map(Static, TRANSPOSED_CONVS[:2])]
    ),
]
