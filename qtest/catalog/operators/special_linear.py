"""Linear layers outside the usual packing: sparse, 4-bit, and wrapped for compilers."""

from dataclasses import replace
from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import call_of, float32_error, resized
from qtest.catalog.operators.builders.fusions import PLAIN, RELU, Dynamic, Fusion, Static, off_grid
from qtest.catalog.operators.builders.layers import LINEAR, Linear
from qtest.catalog.operators.builders.packed import FBGEMM
from qtest.defects import Raises
from qtest.operators import Arguments, Close, Draw, Limit, Operator, Quantized, Rounded, Tensor
from qtest.operators.layouts import is_scattered

SIZES: list[Arguments] = [{"outputs": 1}, {"outputs": 67}, {"inputs": 517, "outputs": 5}]
WRONG_WIDTH = {"wrong width": resized("x", 1)}


class SparseLinear(Linear):
    """Half of the weight's blocks, of one row by four columns, are zero."""

    def operands(self, draw: Draw, *args: Any, **options: Any) -> dict[str, Any]:
        arguments = super().operands(draw, *args, **options)
        weight = arguments["weight"]
        outputs, inputs = weight.shape
        kept = (draw.rng.random((outputs, inputs // 4 + 1)) < 0.5).repeat(4, axis=1)[:, :inputs]
        return {**arguments, "weight": replace(weight, values=weight.values * kept)}


def sparse(name: str, arguments: str, **fields: Any) -> Operator:
    return Operator(
        name=name,
        prepare="packed = torch.ops.sparse.qlinear_prepack(weight, bias, 1, 4)",
        call=call_of(name, arguments),
        variants=[{"per_channel": True}, {"bias": False}, {"ndim": 3}, *SIZES],
        **fields,
    )


def sparse_static(fusion: Fusion) -> Operator:
    form = Static(SparseLinear(), fusion)
    fields = {
        "sample": form.sample,
        "reference": form.reference,
        "invalid": WRONG_WIDTH,
        "backends": ("fbgemm",),
    }
    return sparse(f"sparse::q{form.name}", "x, packed, scale, zero_point", **fields)


def _int4_sample(draw: Draw, group: int = 32, groups: int = 3, outputs: int = 48, rows: int = 5) -> Arguments:
    return {
        "x": draw.floats((rows, group * groups)),
        "weight": Tensor(draw.rng.integers(0, 16, (outputs, group * groups)), "int32"),
        "group": group,
        "scales_and_offsets": draw.floats((groups, outputs, 2), 0.01, 0.1),
    }


def _int4_reference(x: Tensor, weight: Tensor, group: int, scales_and_offsets: Tensor) -> Close:
    scales, offsets = scales_and_offsets.real.repeat(group, axis=0).T
    real = (weight.real - 8) * scales + offsets
    return Close(x.real @ real.T, float32_error(np.abs(x.real) @ np.abs(real).T, roundings=x.shape[1]))


def _wrapped_sample(draw: Draw, **options: Any) -> Arguments:
    """Everything is a float tensor here, scales and zero points included."""
    static = Static(LINEAR).sample(draw, **options)
    x, weight = static["x"], static["weight"]
    scales = [x.scale, weight.scale, static["scale"]]
    zero_points = [x.zero_point, weight.zero_point, static["zero_point"]]
    tensors = {"x": off_grid(draw, x), "weight": off_grid(draw, weight), "bias": static["bias"]}
    return {**tensors, "scales": scales, "zero_points": zero_points}


def _wrapped_reference(
    x: Tensor, weight: Tensor, bias: Tensor, scales: list[float], zero_points: list[int]
) -> Rounded:
    def rounded(tensor: Tensor, index: int) -> Quantized:
        return Quantized(np.round(tensor.real / scales[index]), scale=scales[index])

    return Static(LINEAR).reference(
        x=rounded(x, 0), weight=rounded(weight, 1), bias=bias, scale=scales[2], zero_point=zero_points[2]
    )


def wrapped(name: str, arguments: str, prepare: str = "") -> Operator:
    """The float result lies on the output's grid, so it is put back there to be counted in steps."""
    qparams = "s, z = map(torch.tensor, (scales, zero_points))"
    on_grid = "torch.quantize_per_tensor(floats, s[2], z[2], torch.quint8)"
    return Operator(
        name=name,
        call="\n".join([qparams, prepare, f"floats = {call_of(name, arguments)}", on_grid]),
        sample=_wrapped_sample,
        reference=_wrapped_reference,
        variants=[{"asymmetric": True}, {"ndim": 3}, *SIZES],
        invalid=WRONG_WIDTH,
        backends=FBGEMM,
    )


SPARSE_DYNAMIC = Dynamic(SparseLinear())

OPERATORS = [
    *(sparse_static(fusion) for fusion in (PLAIN, RELU)),
    sparse(
        "sparse::qlinear_dynamic",
        "x, packed",
        sample=SPARSE_DYNAMIC.sample,
        reference=SPARSE_DYNAMIC.reference,
        backends=("qnnpack",),
    ),
    sparse(
        "sparse::qlinear_unpack",
        "packed",
        sample=SparseLinear().operands,
        reference=lambda weight, bias, **_: [weight, bias, [1, 4]],
        backends=("fbgemm",),
    ),
    Operator(
        name="quantized::int4mm_packed_weight_cpu",
        prepare="packed = torch._convert_weight_to_int4pack_for_cpu(weight.contiguous(), 1)",
        call=call_of(
            "quantized::int4mm_packed_weight_cpu", "x, packed, torch.tensor(group), scales_and_offsets"
        ),
        sample=_int4_sample,
        reference=_int4_reference,
        variants=[{"group": 64}, {"group": 256, "groups": 1}, {"outputs": 16}, {"outputs": 80}, {"rows": 1}],
        invalid={"odd group": {"group": 24}},
        limits=[
            Limit(
                "The input must be contiguous.",
                Raises("expect A to be contiguous"),
                lambda case: is_scattered(case["x"]),
            )
        ],
    ),
    wrapped(
        "_quantized::wrapped_quantized_linear",
        "x, s[0], z[0], weight, s[1], z[1], bias, s[2], z[2], len(weight)",
    ),
    wrapped(
        "_quantized::_wrapped_quantized_linear_prepacked",
        "x, s[0], z[0], packed, s[2], z[2], len(weight)",
        prepare="packed = torch.ops._quantized._wrapped_linear_prepack(weight, s[1], z[1], bias)",
    ),
]
