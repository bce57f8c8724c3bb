"""The static, dynamic and reference modules, as built and after each way of saving and restoring them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from qtest.operators import UNUSUAL_LAYOUTS, Arguments, Close, Draw, Operator
from qtest.operators.tables.builders import float32_error
from qtest.operators.tables.dynamic_conv import DynamicConv
from qtest.operators.tables.fusions import (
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
from qtest.operators.tables.layers import CONVS, LINEAR, TRANSPOSED_CONVS, Conv, Layer
from qtest.operators.tables.packed import FBGEMM, LIMITS, MOST_SETTINGS
from qtest.operators.tables.recurrent import GRU, KINDS, LSTM, Recurrent

ROUTES = ("state_dict", "deepcopy", "pickle")
RESTORE = """\
import copy, io
saved = io.BytesIO()
if route == "deepcopy":
    module = copy.deepcopy(module)
elif route == "pickle":
    torch.save(module, saved)
    module = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
elif route == "state_dict":
    torch.save(module.state_dict(), saved)
    module = blank()
    module.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=False))"""
CLASS_SUFFIXES = {
    PLAIN: "",
    RELU: "ReLU",
    LEAKY_RELU: "LeakyReLU",
    TANH: "Tanh",
    ADD: "Add",
    ADD_RELU: "AddReLU",
}


def module(
    name: str, constructor: str, filling: str, call: str, sample: Callable[..., Arguments], **fields: Any
) -> Operator:
    """``filling`` is source that gives a blank module the sample's parameters.

    The kernels have their own records, so a module keeps only the samples that reach its Python code.
    """

    def routed(draw: Draw, route: str = "", **options: Any) -> Arguments:
        return {**sample(draw, **options), "route": route}

    blank = f"blank = lambda: torch.ao.{name.partition(':')[0]}({constructor})"
    variants = [*fields.pop("variants", ()), *({"route": route} for route in ROUTES)]
    return Operator(
        name=name,
        call="\n".join([blank, "module = blank()", filling, RESTORE, call]),
        sample=routed,
        variants=variants,
        without=[*MOST_SETTINGS, "above_vector", *UNUSUAL_LAYOUTS],
        limits=LIMITS,
        **fields,
    )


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
        "module.set_weight_bias(weight, bias)\nmodule.scale, module.zero_point = scale, zero_point",
        "module(x, other)" if form.fusion in (ADD, ADD_RELU) else "module(x)",
        form.sample,
        reference=form.reference,
        variants=_variants(form.layer),
        backends=backends,
    )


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


REFERENCE_FILLING = """\
module.weight.data, module.bias = floats, None if bias is None else torch.nn.Parameter(bias)
if weight.qscheme() == torch.per_tensor_affine:
    qparams = {"scale": weight.q_scale(), "zero_point": weight.q_zero_point()}
else:
    qparams = {"scale": weight.q_per_channel_scales().float()}
    qparams["zero_point"] = weight.q_per_channel_zero_points().int()
    qparams["axis"] = weight.q_per_channel_axis()
module._init_weight_qparams({"qscheme": weight.qscheme(), "dtype": weight.dtype, **qparams}, None)"""

CELL_FILLING = """\
names = ("ih", "hh")
module.set_weight_bias({
    "weight": {f"weight_{name}": each for name, each in zip(names, weights)},
    "bias": {f"bias_{name}": each for name, each in zip(names, biases)},
})
module.bias_ih, module.bias_hh = map(torch.nn.Parameter, biases)"""

NETWORK_FILLING = """\
ends = ("", "_reverse")[: 1 + bidirectional]
names = [f"{side}_l{layer}{end}" for layer in range(layers) for end in ends for side in ("ih", "hh")]
module.set_weight_bias({
    **{f"weight_{name}": each for name, each in zip(names, weights)},
    **{f"bias_{name}": each for name, each in zip(names, biases)},
})"""
RECURRENT_SIZES = "x.shape[-1], state[0].shape[-1]"


def cell(kind: Recurrent) -> Operator:
    family, _, nonlinearity = kind.name.partition("_")
    return module(
        f"nn.quantized.dynamic.{family.upper()}Cell" + (nonlinearity and f":{nonlinearity}"),
        RECURRENT_SIZES + (nonlinearity and f", nonlinearity={nonlinearity!r}"),
        CELL_FILLING,
        f"module(x, {kind.state_source})",
        kind.cell_sample,
        reference=kind.cell_reference,
    )


def network(kind: Recurrent) -> Operator:
    return module(
        f"nn.quantized.dynamic.{kind.name.upper()}" + ":float16" * kind.half,
        f"{RECURRENT_SIZES}, layers, batch_first=batch_first, bidirectional=bidirectional"
        + ", dtype=torch.float16" * kind.half,
        NETWORK_FILLING,
        f"output, final = module(x, {kind.state_source})\n[output, {'*' * (kind.name == 'lstm')}final]",
        partial(kind.sample, reduce_range=True),
        reference=kind.reference,
        variants=[{"batch_first": True, "layers": 1, "bidirectional": False}],
        backends=FBGEMM if kind.half else None,
    )


STATIC = [
    *(static(Static(layer, fusion)) for layer in (LINEAR, *CONVS) for fusion in (PLAIN, RELU)),
    *(static(Static(layer)) for layer in TRANSPOSED_CONVS),
    *(static(Static(LINEAR, fusion), ("onednn",)) for fusion in (LEAKY_RELU, TANH)),
    *(static(Static(Conv(2), fusion), ("onednn",)) for fusion in (ADD, ADD_RELU)),
]
DYNAMIC = [
    *(dynamic(Dynamic(LINEAR, fusion)) for fusion in (PLAIN, RELU)),
    *(half(Half(LINEAR, fusion)) for fusion in (PLAIN, RELU)),
    *(dynamic(DynamicConv(layer)) for layer in (*CONVS, *TRANSPOSED_CONVS)),
    *(cell(kind) for kind in KINDS),
    *(network(replace(kind, half=is_half)) for kind in (LSTM, GRU) for is_half in (False, True)),
]
REFERENCE = [reference_module(layer) for layer in (LINEAR, *CONVS, *TRANSPOSED_CONVS)]
OPERATORS = [*STATIC, *DYNAMIC, *REFERENCE]
