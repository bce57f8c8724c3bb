"""The modules and functional wrappers of the operators without packed linear weights, and of embeddings.

A module is converted from a float one, saved and restored in each way, and judged as its operator is.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from qtest.catalog.operators import (
    activation,
    arithmetic,
    concatenation,
    embedding,
    normalization,
    pooling,
    quantize,
    resampling,
)
from qtest.catalog.operators.builders.packed import MOST_SETTINGS
from qtest.catalog.operators.builders.saving import RESTORE, ROUTES
from qtest.operators import UNUSUAL_LAYOUTS, Arguments, Close, Draw, Operator, Quantized

KERNELS: dict[str, Operator] = {
    record.name: record
    for family in (
        activation,
        arithmetic,
        concatenation,
        embedding,
        normalization,
        pooling,
        quantize,
        resampling,
    )
    for record in family.OPERATORS
}

CONVERT = """\
from torch import nn
from torch.ao import quantization
from torch.ao.nn import intrinsic, quantized
def converted(floating, scale=1.0, zero_point=0):
    floating.activation_post_process = quantization.FixedQParamsObserver(scale, zero_point)
    floating.qconfig = {qconfig}
    return {converter}
blank = lambda: converted({floating})
floating = {floating}
{filling}
module = converted(floating{qparams})
"""


def wrapping(kernel: str, name: str, call: str, variants: Sequence[Arguments] = (), **fixed: Any) -> Operator:
    """Python code around a kernel, with only the samples that reach it. ``fixed`` are sample options."""
    base = KERNELS[kernel]
    return replace(
        base,
        name=f"{kernel}.{name}",
        prepare="",
        siblings=(),
        call=call,
        sample=partial(base.sample, **fixed),
        variants=variants,
        dtypes=base.dtypes[:1],
        invalid={},
        without=(*MOST_SETTINGS, "above_vector", *UNUSUAL_LAYOUTS),
    )


def routed(base: Operator) -> Operator:
    return replace(
        base,
        sample=lambda draw, route="", **options: {**base.sample(draw, **options), "route": route},
        reference=lambda route, **given: base.reference(**given),
        variants=[*base.variants, *({"route": route} for route in ROUTES)],
    )


def module(
    kernel: str,
    name: str,
    floating: str,
    filling: str = "",
    *,
    call: str = "module(x)",
    qconfig: str = "None",
    converter: str = "",
    **options: Any,
) -> Operator:
    """``floating`` is source for a float module, and ``filling`` gives it the sample's parameters."""
    source = CONVERT.format(
        floating=floating,
        filling=filling,
        qconfig=qconfig,
        converter=converter or f"quantized.{name.partition('.')[0]}.from_float(floating)",
        qparams=", scale, zero_point" * ("zero_point" in KERNELS[kernel].call),
    )
    return routed(wrapping(kernel, name, f"{source}{RESTORE}\n{call}", **options))


AFFINE = "floating.weight.data, floating.bias.data = weight, bias"
STATISTICS = f"{AFFINE}\nfloating.running_mean, floating.running_var = mean, var"


def batch_norms(rank: int) -> list[Operator]:
    kernel, floating = f"quantized::batch_norm{rank}d", f"nn.BatchNorm{rank}d(x.shape[1], eps)"
    tracking = f"nn.InstanceNorm{rank}d(x.shape[1], eps, affine=True, track_running_stats=True).eval()"
    return [
        module(kernel, f"BatchNorm{rank}d", floating, STATISTICS),
        module(
            f"{kernel}_relu",
            f"BNReLU{rank}d",
            f"intrinsic.BNReLU{rank}d({floating}, nn.ReLU())",
            STATISTICS.replace("floating", "floating[0]"),
            converter=f"intrinsic.quantized.BNReLU{rank}d.from_float(floating)",
        ),
        module(kernel, f"InstanceNorm{rank}d.tracking", tracking, STATISTICS),
    ]


def spanning(table: Quantized, bits: int) -> Quantized:
    """Each row holds the lowest and the highest code, so that an observer finds the row's own grid again."""
    codes = table.values.copy()
    codes[:, :2] = 0, 2**bits - 1
    return replace(table, values=codes)


def embedding_module(bits: int, bag: bool, reference: bool) -> Operator:
    """The observer and the second quantization add their own float32 roundings to the kernel's."""
    kind = "EmbeddingBag" if bag else "Embedding"
    observed = "(observer := floating.qconfig.weight(), observer(floating.weight))[0]"
    qparams = f"quantization.utils.get_qparam_dict({observed})"
    options = "mode=['sum', 'mean', 'max'][mode], include_last_offset=include_last_offset" if bag else ""
    base = module(
        f"quantized::embedding_{'bag_' * bag}{embedding.NAMES[bits]}",
        f"{'reference.' * reference}{kind}",
        f"nn.{kind}(*table.shape, {options})",
        "floating.weight.data = table.dequantize()",
        call="module(indices, offsets, weights)" if bag else "module(indices)",
        qconfig=f"quantization.float_qparams_weight_only_qconfig{'_4bit' * (bits == 4)}",
        converter=f"quantized.reference.{kind}.from_float(floating, {qparams})" * reference,
        variants=[each for each in embedding.BAGS if bag and not each.keys() & {"pruned", "longest"}],
    )

    def sample(draw: Draw, **options: Any) -> Arguments:
        given = base.sample(draw, **options)
        return {**given, "table": spanning(given["table"], bits)}

    def expected(**given: Any) -> Close:
        close: Close = base.reference(**given)
        return replace(close, error=np.multiply(close.error, 3))

    return replace(base, sample=sample, reference=expected)


def functional(kernel: str, call: str, variants: Sequence[Arguments] = (), **fixed: Any) -> Operator:
    return wrapping(kernel, "functional", f"torch.ao.nn.quantized.functional.{call}", variants, **fixed)


PRELU_QCONFIG = (
    "quantization.QConfig(None, quantization.FixedQParamsObserver.with_args("
    "scale=weight.q_scale(), zero_point=weight.q_zero_point()))"
)
PLAIN_ELU: Arguments = {"gain": 1, "input_scale": 1}
QFUNCTIONAL = {
    "quantized::add": "add(x, y)",
    "quantized::add_relu": "add_relu(x, y)",
    "quantized::mul": "mul(x, y)",
    "quantized::cat": "cat(pieces, dim)",
    "quantized::add_scalar": "add_scalar(x, number)",
    "quantized::mul_scalar": "mul_scalar(x, number)",
}

OPERATORS = [
    module("quantized::relu6", "ReLU6", "nn.ReLU6()"),
    module("quantized::hardswish", "Hardswish", "nn.Hardswish()"),
    module("quantized::elu", "ELU", "nn.ELU(alpha)", **PLAIN_ELU),
    module("quantized::leaky_relu", "LeakyReLU", "nn.LeakyReLU(slope)"),
    module("quantized::sigmoid", "Sigmoid", "nn.Sigmoid()"),
    module("quantized::softmax", "Softmax", "nn.Softmax(dim)", fitted=True),
    module("quantized::dropout", "Dropout", "nn.Dropout()"),
    module(
        "quantized::prelu",
        "PReLU",
        "nn.PReLU(len(weight))",
        "floating.weight.data = weight.dequantize()",
        qconfig=PRELU_QCONFIG,
    ),
    *batch_norms(2),
    *batch_norms(3),
    module("quantized::layer_norm", "LayerNorm", "nn.LayerNorm(shape, eps)", AFFINE),
    module("quantized::group_norm", "GroupNorm", "nn.GroupNorm(groups, x.shape[1], eps)", AFFINE),
    *(
        module(
            "quantized::instance_norm",
            f"InstanceNorm{rank}d",
            f"nn.InstanceNorm{rank}d(x.shape[1], eps, affine=True)",
            AFFINE,
            ndim=rank + 2,
        )
        for rank in (1, 2, 3)
    ),
    module("aten::quantize_per_tensor", "Quantize", "quantization.QuantStub()"),
    module("aten::dequantize.self", "DeQuantize", "quantization.DeQuantStub()"),
    *(
        module(kernel, "QFunctional", "quantized.FloatFunctional()", call=f"module.{call}")
        for kernel, call in QFUNCTIONAL.items()
    ),
    *(embedding_module(bits, bag, False) for bits in (8, 4) for bag in (False, True)),
    *(embedding_module(8, bag, True) for bag in (False, True)),
    functional("quantized::elu", "elu(x, scale, zero_point, alpha)", **PLAIN_ELU),
    functional("quantized::celu", "celu(x, scale, zero_point, alpha)"),
    functional("quantized::hardswish", "hardswish(x, scale, zero_point)"),
    functional("quantized::leaky_relu", "leaky_relu(x, slope, False, scale, zero_point)"),
    functional("quantized::threshold", "threshold(x, limit, value)"),
    functional("aten::hardsigmoid", "hardsigmoid(x)"),
    functional("aten::hardtanh", "hardtanh(x, low, high)"),
    functional("aten::clamp", "clamp(x, low, high)"),
    functional("aten::upsample_nearest2d", "interpolate(x, size)"),
    functional(
        "aten::upsample_bilinear2d", "interpolate(x, size, mode='bilinear', align_corners=align_corners)"
    ),
    *(
        functional(
            f"aten::quantized_max_pool{rank}d",
            f"max_pool{rank}d(x, kernel, stride, padding, dilation, ceil_mode)",
        )
        for rank in (1, 2)
    ),
    *(
        functional(f"aten::avg_pool{rank}d", f"avg_pool{rank}d(x, kernel, stride, padding)")
        for rank in (2, 3)
    ),
    *(
        functional(f"aten::_adaptive_avg_pool{rank}d", f"adaptive_avg_pool{rank}d(x, size)")
        for rank in (2, 3)
    ),
]
