"""The ``onednn::`` operators, which compiled models call with ordinary integer tensors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import call_of, float32_error, output_for, reach, resized
from qtest.catalog.operators.builders.fusions import ADD, PLAIN, RELU, Fused, Fusion
from qtest.catalog.operators.builders.layers import LINEAR, Conv, Layer, narrowed
from qtest.catalog.operators.builders.packed import as_wrapper
from qtest.catalog.operators.dynamic_linear import half
from qtest.operators import Arguments, Array, Close, Draw, Operator, Quantized, Rounded, Source, Tensor
from qtest.operators.layouts import LAYOUTS
from qtest.operators.tensors import STORAGE
from qtest.reference import activation

# Each post-op with the scalars that it is called with.
POST_OPS: dict[str, tuple[Callable[..., Array], list[float]]] = {
    "none": (np.asarray, []),
    "relu": (activation.relu, []),
    "hardtanh": (activation.clamp, [-0.75, 1.5]),
    "hardswish": (activation.hardswish, []),
    "swish": (lambda x: x * activation.sigmoid(x), []),
    "leaky_relu": (activation.leaky_relu, [0.25]),
    "tanh": (np.tanh, []),
    "gelu": (activation.gelu, []),
}
UNARY_POST_OPS = {
    "linear": list(POST_OPS)[1:],
    "conv1d": ["relu"],
    "conv2d": ["relu", "hardtanh", "hardswish", "swish"],
    "conv3d": [],
}
# oneDNN approximates the transcendental post-ops with polynomials.
POST_OP_ERROR = 2e-6


def taken_apart(**tensors: Quantized) -> Arguments:
    """Each tensor as its integers ``x``, with ``x_scale`` and ``x_zero_point`` beside them."""
    parts: dict[str, Any] = {}
    for name, tensor in tensors.items():
        parts[name] = Tensor(tensor.values, STORAGE[tensor.dtype])
        parts |= {f"{name}_scale": tensor.scale, f"{name}_zero_point": tensor.zero_point}
    return parts


def put_together(name: str, arguments: Arguments) -> Quantized:
    scale, zero_point = arguments[f"{name}_scale"], arguments[f"{name}_zero_point"]
    if isinstance(scale, Tensor):
        return Quantized(arguments[name].values, scale=scale.real, zero_point=zero_point.real, axis=0)
    return Quantized(arguments[name].values, scale=scale, zero_point=zero_point)


def _result(real: Array, error: Array, arguments: Arguments) -> Rounded | Close:
    dtype = arguments["dtype"].text.removeprefix("torch.")
    if dtype == "float32":
        return Close(real, error)
    return Rounded(real, arguments["scale"], arguments["zero_point"], dtype, error=error)


def _output(draw: Draw, real: Array, dtype: str) -> Arguments:
    qparams = {"scale": 1.0, "zero_point": 0} if dtype == "float32" else output_for(draw, real)
    return {**qparams, "dtype": Source(f"torch.{dtype}")}


def _layer_output(layer: Layer, arguments: Arguments) -> tuple[Array, Array]:
    function, scalars = POST_OPS[arguments["post_op"]][0], arguments["scalars"]
    addend = put_together("other", arguments).real if "other" in arguments else 0.0
    fused = Fused(layer, Fusion("", lambda output, _: function(output + addend, *scalars)))
    real, error = fused.output(
        put_together("x", arguments).real, {**arguments, "weight": put_together("weight", arguments)}
    )
    return real, error + POST_OP_ERROR * np.abs(real).max(initial=0.0)


def _layer_sample(
    layer: Layer,
    draw: Draw,
    binary: bool = False,
    post_op: str = "none",
    dtype: str = "uint8",
    **options: Any,
) -> Arguments:
    arguments = layer.operands(draw, **options)
    x, weight = arguments["x"], arguments["weight"]
    if binary:
        arguments |= taken_apart(**ADD.extras(draw, Fused(layer).output(x.real, arguments)[0]))
    if binary and layer.geometry:
        arguments["other"] = replace(arguments["other"], layout="channels_last")  # It takes no other.
    arguments |= taken_apart(x=x, weight=weight)
    arguments["weight_scale"] = Tensor(np.ravel(weight.scale))
    arguments["weight_zero_point"] = Tensor(np.ravel(weight.zero_point), "int64")
    arguments |= {"post_op": post_op, "scalars": POST_OPS[post_op][1]}
    return {**arguments, **_output(draw, _layer_output(layer, arguments)[0], dtype)}


def pointwise(layer: Layer, name: str, tail: str, *, binary: bool = False) -> Operator:
    """``tail`` is what the overload takes after the weight's zero point."""
    post_ops = ["relu"] if binary else UNARY_POST_OPS[layer.name]
    x_qparams = (
        "torch.tensor(x_scale), torch.tensor(x_zero_point)"
        if name.endswith("tensor")
        else "x_scale, x_zero_point"
    )
    packing = (
        f"qconv_prepack(weight, weight_scale, 1.0, 0, {GEOMETRY})"
        if layer.geometry
        else "qlinear_prepack(weight, None)"
    )
    usable = [options for options in layer.variants if not options.keys() & {"asymmetric", "signed"}]
    return Operator(
        name=name,
        prepare=f"packed = torch.ops.onednn.{packing}",
        call=call_of(name, f"x, {x_qparams}, packed, weight_scale, weight_zero_point, {tail}"),
        sample=partial(_layer_sample, layer, binary=binary),
        reference=lambda **arguments: _result(*_layer_output(layer, arguments), arguments),
        variants=[*[{"dtype": "float32"}] * (not binary), *({"post_op": each} for each in post_ops), *usable],
        writes=["other"] * binary,
        without=[f"other:{layout}" for layout in LAYOUTS if layer.geometry],
    )


def elementwise(name: str, combine: Callable[[Array, Array], Array]) -> Operator:
    def sample(draw: Draw, dtype: str = "uint8", ndim: int = 4, bits: int = 7) -> Arguments:
        """The usual sample stays below 128, since some CPUs get nothing else right."""
        a, b = (narrowed(draw.quantized(draw.shape(ndim)), bits) for _ in "ab")
        return {**taken_apart(a=a, b=b), **_output(draw, combine(a.real, b.real), dtype)}

    def reference(**arguments: Any) -> Rounded | Close:
        a, b = (put_together(each, arguments) for each in "ab")
        return _result(
            combine(a.real, b.real), float32_error(combine(*(np.array(reach(x)) for x in (a, b)))), arguments
        )

    return Operator(
        name=name,
        call=call_of(name, "a, a_scale, a_zero_point, b, b_scale, b_zero_point, scale, zero_point, dtype"),
        sample=sample,
        reference=reference,
        variants=[{"dtype": "float32"}, {"ndim": 1}, {"bits": 8}],
        invalid={"sizes differ": resized("b", 1)},
    )


def _normalized(arguments: Arguments) -> tuple[Array, Array]:
    x = put_together("x", arguments)
    weight, bias, mean, variance = (each.real[:, None, None] for each in arguments["statistics"])
    gain = weight / np.sqrt(variance + arguments["eps"])
    largest = (reach(x) + np.abs(mean)) * np.abs(gain) + np.abs(bias)
    return (x.real - mean) * gain + bias, float32_error(largest, roundings=8)


def _batch_norm_sample(draw: Draw, dtype: str = "uint8") -> Arguments:
    x = draw.quantized(draw.shape(4))
    statistics = [draw.floats(x.shape[1:2], low, 2.0) for low in (-2.0, -2.0, -2.0, 0.25)]
    arguments = {**taken_apart(x=x), "statistics": statistics, "eps": 0.125}
    return {**arguments, **_output(draw, _normalized(arguments)[0], dtype)}


GEOMETRY = "stride, padding, dilation, groups"
OUTPUT = "scale, zero_point, dtype"
CONV_TAIL = f"bias, {GEOMETRY}, {OUTPUT}, post_op, scalars, ''"
CONV_SUM_TAIL = (
    f"other, bias, {GEOMETRY}, {OUTPUT}, other_scale, other_zero_point, 'sum', 1.0, post_op, scalars, ''"
)
LINEAR_TAIL = f"bias, {OUTPUT}, post_op, scalars, 'none'"
LINEAR_SUM_TAIL = f"other, bias, {OUTPUT}, other_scale, other_zero_point, 'sum', 1.0, post_op, scalars, ''"

OPERATORS = [
    pointwise(LINEAR, "onednn::qlinear_pointwise", LINEAR_TAIL),
    as_wrapper(pointwise(LINEAR, "onednn::qlinear_pointwise.tensor", LINEAR_TAIL)),
    pointwise(LINEAR, "onednn::qlinear_pointwise.binary", LINEAR_SUM_TAIL, binary=True),
    as_wrapper(pointwise(LINEAR, "onednn::qlinear_pointwise.binary_tensor", LINEAR_SUM_TAIL, binary=True)),
    pointwise(Conv(2), "onednn::qconv_pointwise", CONV_TAIL),
    *(as_wrapper(pointwise(Conv(rank), f"onednn::qconv{rank}d_pointwise", CONV_TAIL)) for rank in (1, 2, 3)),
    *(
        as_wrapper(pointwise(Conv(2), f"onednn::{name}_pointwise.tensor", CONV_TAIL))
        for name in ("qconv", "qconv2d")
    ),
    *(
        as_wrapper(pointwise(Conv(2), f"onednn::qconv2d_pointwise.{overload}", CONV_SUM_TAIL, binary=True))
        for overload in ("binary", "binary_tensor")
    ),
    *(
        half(
            f"onednn::linear{fusion.suffix}_dynamic_fp16",
            "x, packed, bias",
            fusion,
            prepare="packed = torch.ops.onednn.linear_prepack_fp16(weight, None)",
        )
        for fusion in (PLAIN, RELU)
    ),
    elementwise("onednn::qadd.tensor", np.add),
    elementwise("onednn::qadd_relu.tensor", lambda a, b: activation.relu(a + b)),
    elementwise("onednn::qmul.tensor", np.multiply),
    Operator(
        name="onednn::qbatch_norm2d",
        call=call_of("onednn::qbatch_norm2d", f"x, x_scale, x_zero_point, *statistics, eps, {OUTPUT}"),
        sample=_batch_norm_sample,
        reference=lambda **arguments: _result(*_normalized(arguments), arguments),
        variants=[{"dtype": "float32"}],
    ),
]
