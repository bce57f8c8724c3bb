"""The operator records that have CUDA kernels."""

from qtest.catalog.operators import families
from qtest.operators import Operator

ON_CUDA = (
    "aten::quantize_per_tensor",
    "aten::quantize_per_tensor.tensor_qparams",
    "aten::quantize_per_channel",
    "aten::dequantize.self",
    "aten::_make_per_tensor_quantized_tensor",
    "aten::int_repr",
    "aten::q_scale",
    "aten::q_zero_point",
    "aten::qscheme",
    "aten::clone",
    "aten::view",
    "aten::unsqueeze",
    "aten::relu",
    "aten::fake_quantize_per_tensor_affine",
    "aten::fake_quantize_per_tensor_affine_cachemask",
    "aten::fake_quantize_per_channel_affine",
    "aten::fake_quantize_per_channel_affine_cachemask",
    "aten::_fake_quantize_learnable_per_tensor_affine",
    "aten::_fake_quantize_learnable_per_channel_affine",
    "quantized_decomposed::quantize_per_tensor",
    "quantized_decomposed::dequantize_per_tensor",
    "quantized_decomposed::quantize_per_channel",
    "quantized_decomposed::dequantize_per_channel",
    "bits.view",
    "float8.encode",
    "float8.decode",
)


def cuda_records() -> list[Operator]:
    records = {record.name: record for family in families().values() for record in family}
    return [records[name] for name in ON_CUDA]
