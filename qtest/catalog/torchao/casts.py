"""Round trips outside ``quantize_``: the MX, NVFP4, NF4 and float8 casts, and the older helpers."""

from dataclasses import replace
from typing import get_args

from qtest.catalog.torchao.builders.records import MX_FORMATS, PRIMITIVES, RoundTrip, lines
from qtest.catalog.torchao.builders.samples import WIDE_DTYPES
from qtest.catalog.torchao.configs import INT8
from qtest.reference.blocks import PER_COLUMN, PER_ROW, PER_TENSOR
from qtest.reference.estimates import Scheme
from qtest.reference.float_schemes import NF4, NVFP4, Float8, Microscaling, Scaling, TrainingFloat8
from qtest.reference.integer_schemes import Affine, Offset

MX_ELEMENTS = {
    "float8_e4m3fn": "torch.float8_e4m3fn",
    "float8_e5m2": "torch.float8_e5m2",
    "fp6_e2m3": "'fp6_e2m3'",
    "fp6_e3m2": "'fp6_e3m2'",
    "float4_e2m1fn_x2": "torch.float4_e2m1fn_x2",
}


def microscaling(element: str, scaling: Scaling, group: int = 32, swizzled: bool = False) -> RoundTrip:
    mode = f"mx_tensor.ScaleCalculationMode.{scaling}"
    cast = (
        f"mx_tensor.MXTensor.to_mx(x, {MX_ELEMENTS[element]}, {group}, {mode}, is_swizzled_scales={swizzled})"
    )
    return RoundTrip(
        f"MXTensor.to_mx.{element}_{scaling.lower()}",
        lines(MX_FORMATS, f"{cast}.dequantize()"),
        Microscaling(element, group, scaling),
        (1, group),
        WIDE_DTYPES,
        ranks=(3,) if swizzled else (1, 3),
    )


def nvfp4(name: str, scale: str, swizzled: bool) -> RoundTrip:
    cast = f"nvfp4_tensor.NVFP4Tensor.to_nvfp4(x, per_tensor_scale={scale}, is_swizzled_scales={swizzled})"
    scheme = NVFP4(tensor_scale=scale != "None")
    call = lines(MX_FORMATS, f"{cast}.dequantize()")
    return RoundTrip(f"NVFP4Tensor.to_nvfp4.{name}", call, scheme, (1, 16), WIDE_DTYPES, ranks=(3,))


def training_cast(name: str, scheme: TrainingFloat8, axis: int | None) -> RoundTrip:
    granularity = "TENSORWISE" if axis is None else "AXISWISE"
    call = lines(
        "from torchao.float8 import ScalingGranularity",
        "from torchao.float8.float8_scaling_utils import hp_tensor_to_float8_dynamic as cast",
        f"options = dict(axiswise_dim={axis}, round_scales_to_power_of_2={scheme.power_of_two})",
        f"options['scaling_granularity'] = ScalingGranularity.{granularity}",
        f"cast(x, torch.{scheme.element}, None, **options).to_original_precision()",
    )
    return RoundTrip(f"Float8TrainingTensor.{name}", call, scheme, dtypes=("float32",))


def helper(name: str, scheme: Scheme, *source: str, group: int = 1) -> RoundTrip:
    return RoundTrip(name, lines(PRIMITIVES, *source), scheme, (1, group))


def groupwise(name: str, scheme: Scheme, domain: str, qparams: str) -> RoundTrip:
    return helper(
        f"groupwise_affine_quantize_tensor_from_qparams.{name}",
        scheme,
        f"domain = Q.ZeroPointDomain.{domain}",
        f"scales, zeros = {qparams}",
        "codes = U.groupwise_affine_quantize_tensor_from_qparams(x, scales, zeros, 4, 8, domain)",
        "U.groupwise_affine_dequantize_tensor_from_qparams(codes, scales, zeros, 4, 8, domain)",
        group=8,
    )


TENSORS = [
    *(microscaling(element, "FLOOR") for element in MX_ELEMENTS),
    *(microscaling("float4_e2m1fn_x2", mode, 8) for mode in get_args(Scaling)[1:]),
    *(microscaling("float8_e4m3fn", mode, swizzled=True) for mode in get_args(Scaling)[1:]),
    microscaling("fp6_e3m2", "EVEN"),
    microscaling("float8_e5m2", "RCEIL"),
    nvfp4("tensor_scale", "nvfp4_tensor.per_tensor_amax_to_scale(x.abs().max())", swizzled=False),
    nvfp4("swizzled", "None", swizzled=True),
    RoundTrip("NF4Tensor.to_nf4", "Q.to_nf4(x, 64, 2).to(x.dtype)", NF4(64, 2), (2, 64)),
    RoundTrip(
        "Float8Tensor.from_hp.tiles",
        "Q.Float8Tensor.from_hp(x, granularity=Q.PerBlock((2, 4))).dequantize()",
        Float8(block=(2, 4)),
        (2, 4),
        ranks=(3,),
    ),
    RoundTrip(
        "Int8Tensor.from_hp.asymmetric_tokens",
        "Q.Int8Tensor.from_hp(x, Q.granularity.PerToken(), Q.MappingType.ASYMMETRIC).dequantize()",
        replace(INT8, mapping="ASYMMETRIC"),
        ranks=(1, 3),
    ),
    training_cast("per_tensor", TrainingFloat8("float8_e5m2", PER_TENSOR), None),
    training_cast("per_row", TrainingFloat8(block=PER_ROW, power_of_two=True), -1),
    training_cast("per_column", TrainingFloat8(block=PER_COLUMN), 0),
]

HELPERS = [
    helper(
        "per_token_dynamic_quant",
        Affine(mapping="ASYMMETRIC", scale_dtype="float32"),
        "U.per_token_dynamic_quant(x)",
    ),
    helper(
        "dynamically_quantize_per_channel",
        Affine(-100, 100, least_scale=2.0**-126),
        "U.dequantize_per_channel(*U.dynamically_quantize_per_channel(x, -100, 100, torch.int8), x.dtype)",
    ),
    helper(
        "quantize_activation_per_token_absmax",
        Affine(-127, 127, least_scale=1e-5),
        "codes, scales = U._quantize_activation_per_token_absmax(x)",
        "torch.stack([U.dequantize_per_tensor(*row, None, x.dtype) for row in zip(codes, scales.view(-1))])",
    ),
    helper(
        "group_quantize_tensor_symmetric",
        Affine(-8, 7, (8,), scale_dtype="float32"),
        "codes, scales, zeros = U.group_quantize_tensor_symmetric(x, 4, 8)",
        "Q.dequantize_affine(codes, (1, 8), scales, zeros, torch.int8, output_dtype=x.dtype)",
        group=8,
    ),
    helper(
        "groupwise_affine_quantize_tensor",
        Offset((8,), bits=3),
        "U.groupwise_affine_dequantize_tensor(*U.groupwise_affine_quantize_tensor(x, 3, 8, x.dtype), 3, 8)",
        group=8,
    ),
    groupwise(
        "integer_zero",
        Affine(0, 15, (8,), "ASYMMETRIC", 1e-6),
        "INT",
        "U.get_groupwise_affine_qparams(x, 4, 8, x.dtype, domain, preserve_zero=True)",
    ),
    groupwise(
        "no_zero",
        Affine(0, 15, (8,), static=(0.0625, 0)),
        "NONE",
        "torch.full_like(x[:, ::8], 0.0625).contiguous(), None",
    ),
    helper(
        "quantize_affine_floatx",
        Float8("fp6_e3m2", least_peak=1e-12),
        "scales = P._choose_qparams_affine_floatx(x, 3, 2)",
        "P._dequantize_affine_floatx(P._quantize_affine_floatx(x, scales, 3, 2), scales, 3, 2, x.dtype)",
    ),
]

OPERATORS = [trip.record() for trip in (*TENSORS, *(replace(each, dtypes=WIDE_DTYPES) for each in HELPERS))]
