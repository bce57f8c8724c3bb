"""Linear layers with float inputs and outputs."""

from dataclasses import replace
from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import call_of, resized
from qtest.catalog.operators.builders.fusions import PLAIN, RELU, Dynamic, Fused, Fusion, Half, off_grid
from qtest.catalog.operators.builders.layers import LINEAR
from qtest.catalog.operators.builders.packed import FBGEMM, as_wrapper, packed_operator
from qtest.operators import Arguments, Close, Draw, Operator

DYNAMIC_VARIANTS: list[Arguments] = [{"reduce_range": True}, {"reduce_range": True, "weight_bits": 8}]
HALF_VARIANTS: list[Arguments] = [
    {"bias": False},
    {"largest": 1e6},
    *({"ndim": ndim} for ndim in (3, 4)),
    *({"outputs": outputs} for outputs in (1, 19, 67)),
    {"inputs": 2053, "outputs": 5},
]


def dynamic(form: Dynamic, namespace: str = "quantized") -> Operator:
    name = f"{namespace}::{form.name}_dynamic"
    static_input = "torch.quantize_per_tensor(x, 0.5, 3, torch.quint8)"
    return packed_operator(
        form.layer,
        name=name,
        call=call_of(name, "x, packed, reduce_range"),
        sample=form.sample,
        reference=form.reference,
        variants=[
            *DYNAMIC_VARIANTS,
            *(options for options in form.layer.variants if "signed" not in options),
        ],
        without=("overflowing", "saturating"),
        siblings=[f"torch.ops.quantized.{form.layer.name}({static_input}, packed, 4.0, 7)"],
    )


def half(name: str, arguments: str, fusion: Fusion = PLAIN, **fields: Any) -> Operator:
    form = Half(LINEAR, fusion)
    return Operator(
        name=name,
        call=call_of(name, arguments),
        sample=form.sample,
        reference=form.reference,
        variants=HALF_VARIANTS,
        invalid={"wrong width": resized("x", 1), "long bias": resized("bias", 1)},
        without=("overflowing", "saturating"),
        **fields,
    )


def with_given_qparams(fusion: Fusion) -> Operator:
    """Quantizes its float input with the scale and zero point that it is given."""
    name = f"quantized::linear_with_input_q_dq_qweight_dq{fusion.suffix}_output_fp32"

    def sample(draw: Draw, **options: Any) -> Arguments:
        arguments = LINEAR.operands(draw, **options)
        x = arguments["x"]
        # A third more than the grid holds, so that some of it saturates.
        wide = x if draw.qparams.coverage >= 1 else replace(x, values=x.values * 4 // 3 - 42)
        return {**arguments, "x": off_grid(draw, wide), "scale": x.scale, "zero_point": x.zero_point}

    def reference(**arguments: Any) -> Close:
        scale, zero_point = arguments["scale"], arguments["zero_point"]
        steps = np.clip(np.round(arguments["x"].real / scale), -zero_point, 255 - zero_point)
        return Close(*Fused(LINEAR, fusion).output(steps * scale, arguments))

    return packed_operator(
        LINEAR,
        name=name,
        call=call_of(name, "x, scale, zero_point, packed"),
        sample=sample,
        reference=reference,
        variants=[options for options in LINEAR.variants if "signed" not in options],
        backends=FBGEMM,
    )


HALF_PACKING = "packed = torch.ops.quantized.linear_prepack_fp16(weight, bias)"

OPERATORS = [
    *(dynamic(Dynamic(LINEAR, fusion)) for fusion in (PLAIN, RELU)),
    as_wrapper(dynamic(Dynamic(LINEAR), "_quantized")),
    *(with_given_qparams(fusion) for fusion in (PLAIN, RELU)),
    *(
        half(
            f"quantized::linear{fusion.suffix}_dynamic_fp16",
            "x, packed",
            fusion,
            prepare=HALF_PACKING,
            backends=FBGEMM,
        )
        for fusion in (PLAIN, RELU)
    ),
    half("quantized::linear_dynamic_fp16_unpacked_weight", "x, weight, bias"),
    half(
        "_quantized::wrapped_fbgemm_linear_fp16_weight",
        "x, packed, bias, len(weight)",
        prepare="packed = torch.ops._quantized.wrapped_fbgemm_pack_gemm_matrix_fp16(weight)",
    ),
]
