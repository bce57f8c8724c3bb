"""The static, dynamic and reference modules that have weights."""

from functools import partial
from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import float32_error
from qtest.catalog.operators.builders.fusions import (
    ADD,
    ADD_RELU,
    LEAKY_RELU,
    PLAIN,
    RELU,
    TANH,
    Dynamic,
    Fused,
    Half,
    Static,
    off_grid,
)
from qtest.catalog.operators.builders.layers import CONVS, LINEAR, TRANSPOSED_CONVS, Conv, Layer
from qtest.catalog.operators.builders.packed import FBGEMM
from qtest.catalog.operators.builders.saving import module
from qtest.catalog.operators.dynamic_conv import DynamicConv
from qtest.operators import Arguments, Array, Close, Draw, Operator

STATIC_FILLING = "module.set_weight_bias(weight, bias)\nmodule.scale, module.zero_point = scale, zero_point"
REFERENCE_FILLING = """\
module.weight.data, module.bias = floats, None if bias is None else torch.nn.Parameter(bias)
if weight.qscheme() == torch.per_tensor_affine:
    qparams = {"scale": weight.q_scale(), "zero_point": weight.q_zero_point()}
else:
    qparams = {"scale": weight.q_per_channel_scales().float()}
    qparams["zero_point"] = weight.q_per_channel_zero_points().int()
    qparams["axis"] = weight.q_per_channel_axis()
module._init_weight_qparams({"qscheme": weight.qscheme(), "dtype": weight.dtype, **qparams}, None)"""
CLASS_SUFFIXES = {
    PLAIN: "",
    RELU: "ReLU",
    LEAKY_RELU: "LeakyReLU",
    TANH: "Tanh",
    ADD: "Add",
    ADD_RELU: "AddReLU",
}


def _class_name(form: Fused, kind: str = "") -> str:
    package = f"nn{'.intrinsic' * (form.fusion is not PLAIN)}.quantized{kind}"
    fused = CLASS_SUFFIXES[form.fusion]
    if isinstance(form.layer, Conv):
        return f"{package}.Conv{'Transpose' * form.layer.transposed}{fused}{form.layer.rank}d"
    return f"{package}.Linear{fused}"


def _constructor(layer: Layer) -> str:
    if not isinstance(layer, Conv):
        return "weight.shape[1], weight.shape[0]"
    channels = (
        "len(weight), weight.shape[1] * groups"
        if layer.transposed
        else "weight.shape[1] * groups, len(weight)"
    )
    geometry = ", ".join(f"{name}={name}" for name in layer.geometry)
    return f"{channels}, weight.shape[2:], {geometry}"


def _variants(layer: Layer) -> list[Arguments]:
    grouped = [{"groups": 3, "inputs": 2, "outputs": 2}] if isinstance(layer, Conv) else []
    return [{"per_channel": True, "route": "state_dict"}, {"bias": False}, *grouped]


def static(form: Static, backends: tuple[str, ...] | None = None) -> Operator:
    return module(
        _class_name(form),
        _constructor(form.layer) + ", slope" * (form.fusion is LEAKY_RELU),
        STATIC_FILLING,
        "module(x, other)" if form.fusion in (ADD, ADD_RELU) else "module(x)",
        form.sample,
        reference=form.reference,
        variants=_variants(form.layer),
        backends=backends,
    )


class ReflectingConv(Conv):
    """The kernels pad with zeros only, so this padding is the module's own work."""

    def product(self, x: Array, weight: Array, arguments: Arguments) -> Array:
        padded = np.pad(x, [(0, 0), (0, 0), *((size, size) for size in arguments["padding"])], mode="reflect")
        return super().product(padded, weight, {**arguments, "padding": [0] * self.rank})


def reflecting(form: Static) -> Operator:
    constructor = f"{_constructor(form.layer)}, padding_mode='reflect'"
    name = f"{_class_name(form)}:reflect"
    return module(name, constructor, STATIC_FILLING, "module(x)", form.sample, reference=form.reference)


def dynamic(form: Dynamic) -> Operator:
    """The modules always reduce the range of their input."""
    return module(
        _class_name(form, ".dynamic"),
        _constructor(form.layer),
        "module.set_weight_bias(weight, bias)",
        "module(x)",
        partial(form.sample, reduce_range=True),
        reference=form.reference,
        variants=_variants(form.layer),
    )


def half(form: Half) -> Operator:
    return module(
        f"{_class_name(form, '.dynamic')}:float16",
        f"{_constructor(LINEAR)}, dtype=torch.float16",
        "module.set_weight_bias(weight, bias)",
        "module(x)",
        form.sample,
        reference=form.reference,
        backends=FBGEMM,
    )


def reference_module(layer: Layer) -> Operator:
    """Keeps a float weight, and rounds it to its grid on every call."""

    def sample(draw: Draw, **options: Any) -> Arguments:
        arguments = layer.operands(draw, **options)
        return {
            **arguments,
            "x": off_grid(draw, arguments["x"]),
            "floats": off_grid(draw, arguments["weight"]),
        }

    def reference(**arguments: Any) -> Close:
        x, weight = arguments["x"].real, arguments["weight"]
        real, error = Fused(layer).output(x, arguments)
        largest = layer.product(np.abs(x), np.abs(weight.real), arguments)
        return Close(real, error + float32_error(largest, roundings=32))

    return module(
        _class_name(Fused(layer), ".reference"),
        _constructor(layer),
        REFERENCE_FILLING,
        "module(x)",
        sample,
        reference=reference,
        variants=_variants(layer),
    )


STATIC = [
    *(reflecting(Static(ReflectingConv(rank), fusion)) for rank in (1, 2) for fusion in (PLAIN, RELU)),
    *(static(Static(layer, fusion)) for layer in (LINEAR, *CONVS) for fusion in (PLAIN, RELU)),
    *(static(Static(layer)) for layer in TRANSPOSED_CONVS),
    *(static(Static(LINEAR, fusion), ("onednn",)) for fusion in (LEAKY_RELU, TANH)),
    *(static(Static(Conv(2), fusion), ("onednn",)) for fusion in (ADD, ADD_RELU)),
]
DYNAMIC = [
    *(dynamic(Dynamic(LINEAR, fusion)) for fusion in (PLAIN, RELU)),
    *(half(Half(LINEAR, fusion)) for fusion in (PLAIN, RELU)),
    *(dynamic(DynamicConv(layer)) for layer in (*CONVS, *TRANSPOSED_CONVS)),
]
REFERENCE = [
    *(reference_module(layer) for layer in (LINEAR, *CONVS, *TRANSPOSED_CONVS)),
]
OPERATORS = [*STATIC, *DYNAMIC, *REFERENCE]
