"""The configs of ``quantize_`` for inference, with the schemes that weights and inputs must follow."""

from dataclasses import replace

import numpy as np

from qtest.catalog.torchao.builders.recipes import Recipe, quantizing
from qtest.catalog.torchao.builders.records import IMPORTS, LAYER, MX_FORMATS, close, lines, record
from qtest.catalog.torchao.builders.samples import WIDE_DTYPES, floats
from qtest.operators import UNUSUAL_LAYOUTS, Anything, Arguments, Close, Depending, Tensor
from qtest.reference.blocks import PER_COLUMN, PER_TENSOR
from qtest.reference.float_schemes import NF4, NVFP4, Float8, Microscaling, TwoOfFour, nearest_levels
from qtest.reference.integer_schemes import Affine, Offset, Stretched

INT8 = Affine(least_scale=2.0**-23, scale_dtype="float32")
INT8_PER_TENSOR = replace(INT8, block=PER_TENSOR)
INT7 = replace(INT8, low=-64, high=63)
TOKENS = Affine(mapping="ASYMMETRIC")
INT4_GROUPS = Affine(-8, 7, (32,))
GROUPS_OF_32 = (1, 32)

ASYMMETRIC = "Q.MappingType.ASYMMETRIC"
INT4_IMPORT = (
    "from torchao.prototype.quantization.int4.inference_workflow import PrototypeInt4WeightOnlyConfig"
)
THROUGH_THE_KERNEL = "F.linear(torch.eye(w.shape[1], dtype=w.dtype), w).T"


def stable(name: str, arguments: str) -> tuple[str, str]:
    """The name and the source of a recipe for a config that ``torchao.quantization`` exports."""
    return name, quantizing(f"Q.{name.partition('.')[0]}({arguments})")


def dynamic_float8(name: str, arguments: str) -> tuple[str, str]:
    """The config refuses a CPU, although its tensor works there. So this one check is lifted."""
    name, source = stable(f"Float8DynamicActivationFloat8WeightConfig.{name}", arguments)
    lifted = f"with mock.patch.object(Q.quant_api, '_check_hardware_support'): {source}"
    return name, lines("from unittest import mock", lifted)


def microscaling(name: str, element: str, scaling: str = "RCEIL") -> Recipe:
    mode = f"mx_tensor.ScaleCalculationMode.{scaling}"
    options = f"32, torch.{element}, torch.{element}, KernelPreference.EMULATED, {mode}"
    source = lines(
        MX_FORMATS,
        quantizing(f"MX.MXDynamicActivationMXWeightConfig({options})"),
    )
    scheme = Microscaling(element, scaling="FLOOR" if scaling == "FLOOR" else "RCEIL")
    return Recipe(
        f"MXDynamicActivationMXWeightConfig.{name}", source, scheme, scheme, GROUPS_OF_32, ("bfloat16",)
    )


def nvfp4(name: str, tensor_scale: bool) -> Recipe:
    source = lines(MX_FORMATS, quantizing(f"MX.NVFP4WeightOnlyConfig({tensor_scale})"))
    return Recipe(
        f"NVFP4WeightOnlyConfig.{name}", source, NVFP4(tensor_scale), multiples=(16, 16), dtypes=WIDE_DTYPES
    )


_DYNAMIC, _STATIC = "Int8DynamicActivationInt8WeightConfig", "Int8StaticActivationInt8WeightConfig"
_GIVEN_SCALE = "torch.tensor([[0.02]]), granularity=Q.PerTensor()"

INT8_RECIPES = [
    Recipe(*stable("Int8WeightOnlyConfig.per_row", ""), INT8),
    Recipe(*stable("Int8WeightOnlyConfig.per_tensor", "granularity=Q.PerTensor()"), INT8_PER_TENSOR),
    Recipe(
        *stable("Int8WeightOnlyConfig.per_column", "granularity=Q.PerRow(0)"), replace(INT8, block=PER_COLUMN)
    ),
    Recipe(
        *stable("Int8WeightOnlyConfig.per_group", "granularity=Q.PerGroup(8)"),
        replace(INT8, block=(8,)),
        multiples=(1, 8),
    ),
    Recipe(*stable(f"{_DYNAMIC}.per_row", ""), INT8, INT8),
    Recipe(*stable(f"{_DYNAMIC}.per_tensor", "granularity=Q.PerTensor()"), INT8_PER_TENSOR, INT8_PER_TENSOR),
    Recipe(
        *stable(f"{_DYNAMIC}.per_column", "granularity=[Q.PerRow(), Q.PerRow(0)]"),
        replace(INT8, block=PER_COLUMN),
        INT8,
    ),
    Recipe(
        *stable(f"{_DYNAMIC}.asymmetric", f"{ASYMMETRIC}, granularity=[Q.PerRow(), Q.PerTensor()]"),
        INT8_PER_TENSOR,
        replace(INT8, mapping="ASYMMETRIC"),
    ),
    Recipe(*stable(f"{_DYNAMIC}.reduce_range", "reduce_range=True"), INT7, INT7),
    Recipe(*stable(f"{_STATIC}.symmetric", _GIVEN_SCALE), INT8_PER_TENSOR, replace(INT8, static=(0.02, 0))),
    Recipe(
        *stable(
            f"{_STATIC}.asymmetric",
            f"{_GIVEN_SCALE}, act_quant_zero_point=torch.tensor([[-9]], dtype=torch.int8), "
            f"act_mapping_type={ASYMMETRIC}, reduce_range=True",
        ),
        replace(INT7, block=PER_TENSOR),
        replace(INT7, static=(0.02, -9)),
    ),
]

INTX_RECIPES = [
    Recipe(*stable("IntxWeightOnlyConfig.int8", ""), Affine()),
    Recipe(
        *stable("IntxWeightOnlyConfig.int4", "torch.int4, Q.PerGroup(32)"),
        INT4_GROUPS,
        multiples=GROUPS_OF_32,
    ),
    Recipe(
        *stable("IntxWeightOnlyConfig.int3_asymmetric", f"torch.int3, Q.PerGroup(8), {ASYMMETRIC}"),
        Affine(-4, 3, (8,), "ASYMMETRIC"),
        multiples=(1, 8),
    ),
    Recipe(
        *stable(
            "IntxWeightOnlyConfig.int2_no_clipping",
            "torch.int2, mapping_type=Q.MappingType.SYMMETRIC_NO_CLIPPING_ERR",
        ),
        Affine(-2, 1, mapping="SYMMETRIC_NO_CLIPPING_ERR"),
    ),
    Recipe(
        *stable("IntxWeightOnlyConfig.scale_dtype", "torch.int5, scale_dtype=torch.bfloat16"),
        Affine(-16, 15, scale_dtype="bfloat16"),
        dtypes=WIDE_DTYPES,
    ),
    Recipe(
        *stable("Int8DynamicActivationIntxWeightConfig.int8", ""), Affine(block=(32,)), TOKENS, GROUPS_OF_32
    ),
    Recipe(
        *stable(
            "Int8DynamicActivationIntxWeightConfig.int6_asymmetric",
            f"torch.int6, Q.PerAxis(0), {ASYMMETRIC}, torch.bfloat16",
        ),
        Affine(-32, 31, mapping="ASYMMETRIC", scale_dtype="bfloat16"),
        TOKENS,
        dtypes=WIDE_DTYPES,
    ),
    Recipe(
        "StretchedIntxWeightConfig.two_bits",
        lines(
            "from torchao.prototype.parq.quant.config_torchao import StretchedIntxWeightConfig",
            quantizing("StretchedIntxWeightConfig(Q.PerGroup(32), b=2, quant_min=-1.5, quant_max=1.5)"),
        ),
        Stretched((32,), bits=2),
        TOKENS,
        GROUPS_OF_32,
        dtypes=("float32",),
    ),
    Recipe(
        "PrototypeInt4WeightOnlyConfig.groups",
        lines(INT4_IMPORT, quantizing("PrototypeInt4WeightOnlyConfig(32)")),
        Offset((32,)),
        multiples=(16, 32),
        dense=THROUGH_THE_KERNEL,
    ),
]

FLOAT_RECIPES = [
    Recipe(*stable("Float8WeightOnlyConfig.per_row", ""), Float8()),
    Recipe(
        *stable("Float8WeightOnlyConfig.e5m2_per_tensor", "torch.float8_e5m2, granularity=Q.PerTensor()"),
        Float8("float8_e5m2", PER_TENSOR),
    ),
    Recipe(
        *stable("Float8WeightOnlyConfig.per_group", "granularity=Q.PerGroup(8)"),
        Float8(block=(8,)),
        multiples=(1, 8),
    ),
    Recipe(*dynamic_float8("per_tensor", ""), Float8(block=PER_TENSOR), Float8(block=PER_TENSOR), (16, 16)),
    Recipe(*dynamic_float8("per_row", "granularity=Q.PerRow()"), Float8(), Float8(), (16, 16), ("bfloat16",)),
    Recipe(
        *dynamic_float8("bounded", "torch.float8_e5m2, activation_value_lb=0.125, activation_value_ub=1.0"),
        Float8(block=PER_TENSOR),
        Float8("float8_e5m2", PER_TENSOR, least_peak=0.125, most_peak=1.0),
        (16, 16),
        WIDE_DTYPES,
    ),
    Recipe(
        "Float8StaticActivationFloat8WeightConfig.given_scale",
        lines(
            "from torchao.prototype.quantization.quant_api import Float8StaticActivationFloat8WeightConfig",
            quantizing("Float8StaticActivationFloat8WeightConfig(act_quant_scale=torch.tensor([[0.005]]))"),
        ),
        Float8(block=PER_TENSOR),
        Float8(static_scale=0.005),
    ),
    microscaling("fp8", "float8_e4m3fn"),
    microscaling("fp4", "float4_e2m1fn_x2", "FLOOR"),
    nvfp4("tensor_scale", True),
    nvfp4("group_scales", False),
    Recipe(
        "NF4WeightOnlyConfig.small_blocks",
        lines(
            "from torchao.prototype._nf4tensor_api import NF4WeightOnlyConfig",
            "config = NF4WeightOnlyConfig()",
            "config.block_size, config.scaler_block_size = 16, 4",
            quantizing("config"),
        ),
        NF4(16, 4),
        multiples=(4, 16),
        dense="w.get_original_weight()",
    ),
]

RECIPES = [*INT8_RECIPES, *INTX_RECIPES, *FLOAT_RECIPES]


def _in_four_bits(x: Tensor) -> Depending:
    """Whichever scales are chosen, there are 16 codes, and no value is further than a step from its own."""
    step = np.ptp(x.real) / 15
    return Depending(
        lambda result: {
            "codes": Close(np.clip(np.rint(result["codes"].real), 0, 15), 0),
            "values": Close(x.real, step),
        }
    )


GGUF = record(
    "GGUFWeightOnlyConfig.weight",
    lines(
        "from torchao.prototype.quantization.gguf import GGUFWeightOnlyConfig",
        "weight, bias = x, None",
        LAYER,
        quantizing("GGUFWeightOnlyConfig()"),
        "{'codes': layer.weight.int_data.float(), 'values': layer.weight.dequantize()}",
    ),
    lambda draw: {"x": floats(draw, (2, 512))},
    _in_four_bits,
    dtypes=("float32",),
)


def _nearest_entries(x: Tensor) -> Depending:
    """However the 16 entries were found, each value is the nearest of them times its row's maximum."""

    def expect(result: Arguments) -> Arguments:
        entries, peak = np.sort(result["entries"].real), x.real.max(1, keepdims=True)
        nearest = nearest_levels(x.real / peak, 1e-3, entries).times(peak).held_in(x.dtype)
        assert len(entries) == 16, f"there are {len(entries)} entries"
        assert np.mean((nearest.real - x.real) ** 2) < 0.02 * np.mean(x.real**2), "the entries fit badly"
        return {"entries": Anything(), "values": close(nearest, x.dtype)}

    return Depending(expect)


CODEBOOK = replace(
    GGUF,
    name="CodebookWeightOnlyConfig.weight",
    call=lines(
        IMPORTS,
        "from torchao.prototype.quantization.codebook import codebook_quantized_tensor as codebooks",
        "weight, bias = x, None",
        LAYER,
        quantizing("codebooks.CodebookWeightOnlyConfig()"),
        "{'entries': layer.weight.codebook.flatten(), 'values': layer.weight.dequantize()}",
    ),
    reference=_nearest_entries,
    without=UNUSUAL_LAYOUTS,
    also=(),
)

PRUNED = Recipe(
    "apply_fake_sparsity",
    lines("from torchao import sparsity", "sparsity.apply_fake_sparsity(model)"),
    TwoOfFour(),
    multiples=(1, 4),
    dtypes=("float32",),
    dense="w.detach()",
)

OPERATORS = [
    *(made for recipe in RECIPES for made in recipe.records()),
    GGUF,
    CODEBOOK,
    PRUNED.weight_record(),
]
