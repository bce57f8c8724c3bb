"""Known defects in how torchao chooses and applies scales."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from qtest.catalog.defects.torchao.common import (
    INT4,
    MX_FORMATS,
    TORCHAO,
    UNGUARDED,
    assert_near,
    fill_is,
    quantized,
)
from qtest.defects import Raises, Wrong, defect
from qtest.defects.tensors import assert_holds
from qtest.operators import Anything, Close, Depending, Tensor
from qtest.reference.floats import FLOATS
from qtest.reference.integer_schemes import integer_range

_ZEROS = ("zero_row", "zero_group", "zeros")
_FLOAT8 = ("Float8*Config.*", "Float8Tensor.from_hp.*", "QATConfig.float8*", "Float8Act*")


def _has_unit_blocks(case: Any) -> bool:
    if block := case.get("block"):
        return set(block) == {1}
    return any(tensor.ndim > 1 and 1 in tensor.shape[-2:] for tensor in case.tensors())


def _as_one_block(case: Any) -> dict[str, Any]:
    """A single element is given a second, so that its one block spans a dimension too."""
    if "block" not in case.arguments:
        return {"as_one_block": True} if "batches" in case.arguments else {}
    x = replace(case["x"], values=np.tile(case["x"].values.ravel(), 2))
    return {"x": x, "block": list(x.shape)}


def _wrapped(expected: Close, case: Any) -> Depending:
    low, high = integer_range(case["target"])
    may_reach_top = np.asarray(expected.real) + np.asarray(expected.error) >= high
    return Depending(
        lambda codes: replace(
            expected, real=np.where(may_reach_top & (codes.real == low), low, expected.real)
        )
    )


def _nothing_masked(expected: list[Close], case: Any) -> list[Any]:
    return [expected[0], Tensor(np.ones(case["x"].shape), "bool")]


def _infinite_where_codes_overflow(expected: Close, case: Any) -> Depending:
    may_overflow = 128 * np.abs(case["x"].real).sum(-1, keepdims=True) > FLOATS["float16"].largest
    return Depending(
        lambda y: replace(expected, real=np.where(may_overflow & ~np.isfinite(y.real), y.real, expected.real))
    )


@defect(
    op="Float8Tensor.from_hp, Float8FakeQuantizer",
    needs=TORCHAO,
    condition="A block of a weight or an input is all zeros, as a padding row or a masked token is.",
    symptom=UNGUARDED,
    workaround="Give a lower bound for the peak: `hp_value_lb`, or `activation_value_lb` in a config.",
    control_is_workaround=True,
    report="https://github.com/pytorch/ao/issues/4713",
    operators=_FLOAT8,
    when=fill_is(*_ZEROS),
)
def float8_zero_block_nan(trigger: bool) -> None:
    """Float8 quantization divides a block of zeros by a scale of zero, and makes it NaN, in QAT too."""
    from torchao.quantization import Float8Tensor

    zeros = Float8Tensor.from_hp(torch.zeros(1, 2), hp_value_lb=None if trigger else 1e-12)
    assert_holds(zeros.dequantize(), [0, 0])


@defect(
    op="Float8Tensor.from_hp, Int8Tensor.from_hp",
    needs=TORCHAO,
    condition="A float16 block's peak is below 0.008 (int8), 0.03 (e4m3) or 3.5 (e5m2). In bfloat16, 1e-36.",
    symptom=UNGUARDED,
    workaround="Quantize a float32 copy.",
    control_is_workaround=True,
    report="https://github.com/pytorch/ao/issues/1766",
    operators=(
        *_FLOAT8,
        "Int8*Int8WeightConfig.*",
        "Int8WeightOnlyConfig.*",
        "Int8Tensor.from_hp.*",
        "*_float*",
    ),
    when=lambda case: case["x"].dtype != "float32",
)
def half_scale_underflows(trigger: bool) -> None:
    """A scale that is kept in float32 is computed in the tensor's own dtype, where it loses digits or all."""
    from torchao.quantization import Float8Tensor

    x = torch.tensor([[0, 0.001]], dtype=torch.float16)
    assert_holds(
        Float8Tensor.from_hp(x if trigger else x.float(), torch.float8_e5m2).dequantize(), [0, 0.001]
    )


@defect(
    op="choose_qparams_affine",
    needs=TORCHAO,
    condition="An asymmetric block spans more than its dtype's largest number, such as ±40,000 in float16.",
    symptom=UNGUARDED,
    workaround="Quantize a float32 copy.",
    control_is_workaround=True,
    operators=("choose_qparams*", "*asymmetric*", "PrototypeInt4*", "per_token_*", "groupwise_*"),
    when=fill_is("huge"),
)
def asymmetric_range_overflows(trigger: bool) -> None:
    """The width of an asymmetric range overflows, so the scale is infinite and the block becomes NaN."""
    from torchao.quantization import MappingType, choose_qparams_affine

    x = torch.tensor([-40_800, 40_800], dtype=torch.float16)
    scale, _ = choose_qparams_affine(x if trigger else x.float(), MappingType.ASYMMETRIC, (2,), torch.int8)
    assert_holds(scale, [320])


@defect(
    op="choose_qparams_affine, AffineQuantizedMinMaxObserver",
    needs=TORCHAO,
    condition="Each block has one element, as in a layer with one input.",
    symptom=(
        Wrong(as_if=_as_one_block),
        Raises(r"^RuntimeError: shape '\[[\d, ]+\]' is invalid for input of size 1$"),
    ),
    report="https://github.com/pytorch/ao/issues/4189",
    operators=("choose_*", "*Config.*", "*Tensor.from_hp.*", "*Observer", "*_per_*", "per_token_*"),
    when=_has_unit_blocks,
)
def unit_blocks_reduce_everything(trigger: bool) -> None:
    """With blocks of one element the whole tensor is reduced, so one scale comes back for all."""
    from torchao.quantization import MappingType, choose_qparams_affine

    x = torch.tensor([[255.0], [510.0]]).repeat(1, 1 if trigger else 2)
    assert_holds(choose_qparams_affine(x, MappingType.ASYMMETRIC, (1, x.shape[1]), torch.int8)[0], [1, 2])


@defect(
    op="quantize_affine",
    needs=TORCHAO,
    condition="The dtype of the input cannot hold the largest code: int16 from 16 bits, int32 from float32.",
    symptom=Wrong(amend=_wrapped),
    workaround="Pass a `quant_max` that the input's dtype holds.",
    control_is_workaround=True,
    operators=("quantize_affine",),
    when=lambda case: case["target"] in ("int16", "int32"),
)
def quantize_affine_wraps(trigger: bool) -> None:
    """quantize_affine wraps the largest values round to the most negative code."""
    from torchao.quantization import quantize_affine

    one, x = torch.ones(1).bfloat16(), torch.tensor([4e4]).bfloat16()
    code = quantize_affine(x, (1,), one, 0 * one, torch.int16, quant_max=None if trigger else 2**15 - 128)
    assert code > 0, f"got {code.item()}, expected the largest code"


@defect(
    op="_fake_quantize_affine_cachemask",
    needs=TORCHAO,
    condition="A value is clipped.",
    symptom=Wrong(amend=_nothing_masked),
    operators=("fake_quantize_affine_cachemask",),
    when=lambda case: True,
)
def cachemask_masks_nothing(trigger: bool) -> None:
    """The mask of clipped values is computed after clipping, so it is true everywhere."""
    from torchao.quantization.quant_primitives import _fake_quantize_affine_cachemask

    one, x = torch.ones(1), torch.tensor([100.0 if trigger else 1.0])
    _, mask = _fake_quantize_affine_cachemask(x, (1,), one, 0 * one, torch.int8, -8, 7)
    assert_holds(mask.int(), [0 if trigger else 1])


@defect(
    op="_fake_quantize_affine_cachemask",
    needs=TORCHAO,
    condition="`quant_min` and `quant_max` have their default, None.",
    symptom=Raises("^TypeError: '>=' not supported"),
    workaround="Pass both bounds.",
    control_is_workaround=True,
    operators=("fake_quantize_affine_cachemask",),
    when=lambda case: case["bounds"] is None,
)
def cachemask_needs_bounds(trigger: bool) -> None:
    """_fake_quantize_affine_cachemask raises with its own default bounds."""
    from torchao.quantization.quant_primitives import _fake_quantize_affine_cachemask

    one, bounds = torch.ones(1), () if trigger else (-128, 127)
    _fake_quantize_affine_cachemask(one, (1,), one, 0 * one, torch.int8, *bounds)


@defect(
    op="groupwise_affine_quantize_tensor_from_qparams",
    needs=TORCHAO,
    condition="The zero point domain is NONE.",
    symptom=Raises("^ValueError: Unrecognized zero point domain"),
    workaround="Pass integer zero points of 0.",
    control_is_workaround=True,
    report="https://github.com/pytorch/ao/issues/4693",
    operators=("groupwise_*.no_zero",),
    when=lambda case: True,
)
def groupwise_refuses_no_zero_point(trigger: bool) -> None:
    """The branch for ZeroPointDomain.NONE compares the class, not the argument, and is never taken."""
    from torchao.quantization import ZeroPointDomain
    from torchao.quantization.utils import groupwise_affine_quantize_tensor_from_qparams as quantize

    zeros, domain = (None, ZeroPointDomain.NONE) if trigger else (torch.zeros(1, 1), ZeroPointDomain.INT)
    assert_holds(quantize(torch.tensor([[1.0, 2]]), torch.ones(1, 1), zeros, 4, 2, domain), [1, 2])


@defect(
    op="Int8Tensor: linear",
    needs=TORCHAO,
    condition="The layer is float16, and the sum of its inputs times the weight's codes passes 65,504.",
    symptom=Wrong("^result", amend=_infinite_where_codes_overflow),
    workaround="Use bfloat16, or groups shorter than a row.",
    control_is_workaround=True,
    operators=("Int8*Int8WeightConfig.*.linear", "Int8WeightOnlyConfig.*.linear"),
    when=lambda case: case["x"].dtype == "float16",
)
def int8_linear_overflows_in_half(trigger: bool) -> None:
    """An int8 linear layer rounds to float16 before it applies the weight's scale, and so overflows."""
    from torchao.quantization import Int8WeightOnlyConfig

    layer = nn.Linear(8, 1, bias=False, dtype=torch.float16 if trigger else torch.bfloat16)
    nn.init.constant_(layer.weight, 0.125)
    x = torch.full((1, 8), 100.0, dtype=layer.weight.dtype)
    assert_near(quantized(layer, Int8WeightOnlyConfig(set_inductor_config=False))(x), x[:, :1], 0.02)


@defect(
    op="MXTensor.to_mx",
    needs=MX_FORMATS,
    condition="A group gets the least scale, 2**-127, because its peak is below about 1e-36.",
    symptom=UNGUARDED,
    operators=("MX*",),
    when=fill_is("tiny"),
)
def mx_least_scale_is_not_applied(trigger: bool) -> None:
    """A group with the least scale is divided by another number, so its values are halved or lost."""
    from torchao.prototype.mx_formats.mx_tensor import MXTensor

    x = torch.full((1, 32), 2.0 ** (-120 if trigger else -100))
    assert_near(MXTensor.to_mx(x, torch.float8_e4m3fn).dequantize(), x)


@defect(
    op="NVFP4Tensor.to_nvfp4",
    needs=MX_FORMATS,
    condition="The tensor has a scale of its own, and is all zeros or below about 1e-35.",
    symptom=UNGUARDED,
    workaround="Set `use_dynamic_per_tensor_scale=False`.",
    control_is_workaround=True,
    operators=("NVFP4*.tensor_scale*",),
    when=lambda case: fill_is("zeros", "tiny")(case) or not (case.get("weight") or case["x"]).real.any(),
)
def nvfp4_zero_tensor_nan(trigger: bool) -> None:
    """NVFP4 divides by the tensor's scale, so a weight of zeros becomes NaN."""
    from torchao.prototype.mx_formats import NVFP4WeightOnlyConfig

    layer = nn.Linear(16, 16, bias=False)
    nn.init.zeros_(layer.weight)
    assert_holds(quantized(layer, NVFP4WeightOnlyConfig(trigger))(torch.ones(16)), [0] * 16)


@defect(
    op="to_nf4",
    needs=TORCHAO,
    condition="A block is all zeros, and others are not.",
    symptom=UNGUARDED,
    operators=("NF4*Config.*", "NF4Tensor.to_nf4"),
    when=fill_is(*_ZEROS),
)
def nf4_zero_block_is_not_zero(trigger: bool) -> None:
    """NF4 gives a block of zeros the level -1, which brings back the rounding error of its scale."""
    from torchao.quantization import to_nf4

    x = torch.tensor([[0.0, 0.0 if trigger else 0.1], [1, 1], [2, 2], [10, 10]])
    assert_holds(to_nf4(x, 2, 4).to(x.dtype)[0, 0], [0])


@defect(
    op="to_nf4",
    needs=TORCHAO,
    condition="The peaks of float16 blocks lie within 0.002 of their mean; in float32, near either limit.",
    symptom=UNGUARDED,
    workaround="Quantize a float32 copy.",
    control_is_workaround=True,
    operators=("NF4*Config.*", "NF4Tensor.to_nf4"),
    when=lambda case: fill_is("tiny", "huge")(case) or case["x"].dtype == "float16",
)
def nf4_peak_factor_overflows(trigger: bool) -> None:
    """The factor for NF4's block scales overflows, and every block gets the mean scale."""
    from torchao.quantization import to_nf4

    x = torch.tensor([[0.001, 0.001], [0.003, 0.003]], dtype=torch.float16)
    assert_near(to_nf4(x if trigger else x.float(), 2, 2).to(x.dtype), x, 0.02)


@defect(
    op="GGUFWeightOnlyConfig",
    needs=TORCHAO,
    condition="Always.",
    symptom=Wrong(like=lambda x: {"codes": Anything(), "values": Close(x.real, 2.0**-20)}),
    operators=("GGUF*",),
    when=lambda case: True,
)
def gguf_never_rounds(trigger: bool) -> None:
    """GGUF's 4-bit codes are neither rounded nor clipped, so the weight is not quantized at all."""
    from torchao.prototype.quantization.gguf import GGUFWeightOnlyConfig
    from torchao.quantization import IntxWeightOnlyConfig

    weight = quantized(
        nn.Linear(256, 1), GGUFWeightOnlyConfig() if trigger else IntxWeightOnlyConfig(INT4)
    ).weight
    count = len((weight.int_data if trigger else weight.qdata).unique())
    assert count <= 16, f"got {count} different codes, expected at most 16"


@defect(
    op="quantize_affine",
    needs=TORCHAO,
    condition="The input is expanded, and the scales or zero points are transposed.",
    symptom=Raises("^RuntimeError: view size is not compatible"),
    workaround="Call `.contiguous()` on them.",
    control_is_workaround=True,
    operators=("*quantize_affine*",),
    when=lambda case: any(
        getattr(case.get(name), "layout", "") == "transposed" for name in ("scale", "zero_point")
    ),
)
def affine_refuses_transposed_scales(trigger: bool) -> None:
    """quantize_affine reshapes its result with `view`, which raises if that took the scales' layout."""
    from torchao.quantization import quantize_affine

    scale = torch.ones(2, 3).T if trigger else torch.ones(3, 2)
    quantize_affine(torch.ones(8).expand(3, 8), (1, 4), scale, torch.zeros(3, 2), torch.int8)


@defect(
    op="apply_fake_sparsity",
    needs=TORCHAO,
    condition="The weights are so small or so large that their squares underflow or overflow.",
    symptom=UNGUARDED,
    operators=("apply_fake_sparsity.weight",),
    when=fill_is("tiny", "huge"),
)
def sparsity_compares_squares(trigger: bool) -> None:
    """2:4 pruning compares the squares of the weights, and drops the larger ones if those underflow."""
    from torchao.sparsity import apply_fake_sparsity

    model = torch.nn.Sequential(torch.nn.Linear(4, 2))
    weight = torch.tensor([[1.0, 2, 3, 4], [4, 3, 2, 1]]) * (1e-30 if trigger else 1)
    model[0].weight = torch.nn.Parameter(weight.clone())
    apply_fake_sparsity(model)
    assert_near(model[0].weight.detach(), weight * (weight > weight.mean()))
