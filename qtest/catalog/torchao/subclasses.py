"""Each operation of a tensor subclass, alone and in pairs, against the same on its dense values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qtest.catalog.torchao.builders.operations import HELPERS, OPERATIONS, steps_of
from qtest.catalog.torchao.builders.records import MX_FORMATS, lines, record
from qtest.defects import Raises
from qtest.operators import Anything, Arguments, Close, Depending, Draw, Limit, Operator, Source

CALL = """\
CHANGING = ("block_size", "orig_dtype", "_is_param", "_axiswise_dim", "_shape")
def dense(t): return t if type(t) is torch.Tensor else {dense}
def settings(t):
    return str([each for each in vars(t).items() if each[0] not in CHANGING and not torch.is_tensor(each[1])])
def layout(t): return str([t.shape, getattr(t, "block_size", None)])
def extras(t): return [each for key, each in vars(t).items() if "act_" in key and torch.is_tensor(each)]
def blocks_fit(t):
    if not isinstance(t, (Q.Float8Tensor, Q.Int8Tensor, Q.IntxUnpackedToInt8Tensor)): return True
    return [size * count for size, count in zip(t.block_size, t.scale.shape)] == list(t.shape)
def make(x): return {make}
generator = torch.Generator().manual_seed(seed)
magnitudes = 2 ** torch.randint(-3, 4, (*shape[:-1], -(-shape[-1] // 16)), generator=generator).float()
x = torch.randn(shape, generator=generator) * magnitudes.repeat_interleave(16, -1)[..., : shape[-1]]
source = make(x)
before, layout_before = dense(source).clone(), layout(source)
made = second(first(source))
kept = made if type(made) is type(source) else source
{{
    "frozen": not (source.requires_grad or made.requires_grad),
    "blocks_fit": blocks_fit(made), "made": dense(made), "wanted": second(first(before.clone())),
    "source": dense(source), "source_before": before,
    "layout": layout(source), "layout_before": layout_before,
    "settings": [settings(kept), extras(kept)], "settings_before": [settings(source), extras(source)],
}}"""

DECLINES = Raises(
    r"^(NotImplementedError|AssertionError|ValueError: (Only|Invalid|Not supported)"
    r"|RuntimeError: (Row|Column) slicing)"
)


def same_on_dense(
    error: float, instead: Callable[[Any], Arguments] = lambda result: {}, **_: Any
) -> Depending:
    """``instead`` gives the parts of the result that a defect predicts."""

    def expect(result: dict[str, Any]) -> Arguments:
        wanted = result["wanted"]
        return {
            **dict.fromkeys(result, Anything()),
            "blocks_fit": True,
            "frozen": True,
            "made": Close(wanted.real, error * np.abs(wanted.real).max(initial=0), wanted.dtype),
            **{name: result[f"{name}_before"] for name in ("source", "layout", "settings")},
            **instead(result),
        }

    return Depending(expect)


@dataclass(frozen=True)
class Subclass:
    """``make`` is source that quantizes ``x``, and ``dense`` source for the values of the result ``t``.

    It must do the operations that it ``supports``. It may refuse those that it ``declines``, and the second
    of a pair, but may not get them wrong.
    """

    name: str
    make: str
    supports: str
    declines: str = ""
    shape: tuple[int, ...] = (8, 128)
    dense: str = "t.dequantize()"
    imports: str = ""
    pairs: bool = True

    def sample(self, draw: Draw, steps: str = "detach") -> Arguments:
        operations = [OPERATIONS[name] for name in steps.split()]
        first, second, *_ = [
            *(Source(f"lambda t: {each.source}") for each in operations),
            Source("lambda t: t"),
        ]
        given = {"seed": int(draw.rng.integers(2**31)), "shape": self.shape, "first": first, "second": second}
        return {**given, "error": sum(each.error for each in operations)}

    def sequences(self) -> Iterator[str]:
        rank, supported = (
            len(self.shape),
            self.supports.replace("linear", "linear linear_without_bias").split(),
        )
        yield from (name for name in [*supported, *self.declines.split()] if rank in OPERATIONS[name].ranks)
        for first in supported if self.pairs else ():
            change = OPERATIONS[first].gives
            if rank in OPERATIONS[first].ranks and change is not None:
                seconds = (
                    name for name in supported if name in SECONDS and rank + change in OPERATIONS[name].ranks
                )
                turned = first in ("t", "transpose")
                yield from (f"{first} {second}" for second in seconds if not (turned and "view" in second))

    def record(self) -> Operator:
        call = lines(self.imports, HELPERS, CALL.format(dense=self.dense, make=self.make))
        variants = [{"steps": steps} for steps in self.sequences()]
        limit = Limit(
            "A subclass implements some operations, for some arguments.",
            DECLINES,
            lambda case: len(steps_of(case)) > 1 or steps_of(case)[0] in self.declines.split(),
        )
        made = record(f"{self.name}.operations", call, self.sample, same_on_dense, variants, ("float32",))
        return replace(made, limits=[limit])


SECONDS = (
    "clone",
    "save",
    "last_rows",
    "last_columns",
    "select",
    "t",
    "transpose",
    "view_3d",
    "view_2d",
    "cat_rows",
    "split_rows",
    "linear",
    "embedding",
)

COPIES = "clone detach alias contiguous aten_contiguous deepcopy copy assign shallow_copy"
COMMON = f"{COPIES} rebuild save to_device to_layout cpu"
HALVES = "all_rows first_rows last_rows first_columns last_columns"
ODD = "rows_from_end columns_from_end odd_rows odd_columns every_other_row select_column"
INT8 = f"{COMMON} {HALVES} safetensors to_dtype is_pinned select index"
INT8_PRODUCTS = f"{INT8} linear embedding aten_embedding"
INTX = f"{COMMON} safetensors to_dtype linear embedding aten_embedding conv2d conv2d_defaults conv2d_keywords"
FLOAT8_MOVES = (
    f"{COMMON} {HALVES} safetensors to_dtype is_pinned select t aten_t transpose view_same view_3d view_2d "
    "unsqueeze squeeze cat_rows cat_columns"
)
FLOAT8 = f"{FLOAT8_MOVES} linear matmul aten_matmul mm aten_mm addmm_ grouped_mm embedding aten_embedding"
SPLITS = "split_rows split_columns"
MX_PRODUCTS = "linear matmul aten_matmul mm addmm addmm_scaled"
MX = f"{COMMON} {HALVES} safetensors to_dtype is_pinned t view_same sum {MX_PRODUCTS}"
NVFP4 = f"{COMMON} safetensors to_dtype is_pinned t view_same {MX_PRODUCTS}"
NF4 = (
    "clone detach deepcopy copy rebuild save to_device cpu to_dtype is_pinned all_rows narrow_all t view_as "
    "view_flat view_wider as_strided cat_rows cat_columns split_rows linear mm empty_like new_zeros"
)
TRAINING = "clone detach rebuild t view_same view_2d"

_STATIC_INT8 = (
    "Q.Int8Tensor.from_hp(x, Q.PerRow(), Q.MappingType.ASYMMETRIC, reduce_range=True, "
    "act_quant_kwargs=W.QuantizeTensorToInt8Kwargs(Q.PerTensor()), "
    "act_quant_scale=torch.ones(1, 1), act_quant_zero_point=torch.ones(1, 1, dtype=torch.int8))"
)
_WORKFLOWS = "from torchao.quantization.quantize_ import workflows as W"
_TRAINING = lines(
    "from torchao.float8 import ScalingGranularity",
    "from torchao.float8.float8_scaling_utils import hp_tensor_to_float8_dynamic as cast",
)


def _int8(name: str, granularity: str, **fields: Any) -> Subclass:
    make = f"Q.Int8Tensor.from_hp(x, Q.{granularity})"
    return Subclass(f"Int8Tensor.{name}", make, INT8_PRODUCTS, ODD, **fields)


def _intx(name: str, block: str, **fields: Any) -> Subclass:
    make = (
        f"Q.IntxUnpackedToInt8Tensor.from_hp(x, {block}, torch.int4, mapping_type=Q.MappingType.ASYMMETRIC)"
    )
    return Subclass(f"IntxUnpackedToInt8Tensor.{name}", make, f"{INTX} {HALVES}", ODD, **fields)


def _float8(name: str, granularity: str, supports: str, declines: str = "", **fields: Any) -> Subclass:
    make = f"Q.Float8Tensor.from_hp(x, granularity=Q.{granularity})"
    return Subclass(f"Float8Tensor.{name}", make, supports, f"{ODD} bmm {declines}", **fields)


def _mx(name: str, element: str, swizzled: bool, supports: str = MX, **fields: Any) -> Subclass:
    options = (
        f"act_quant_kwargs=mx_tensor.QuantizeTensorToMXKwargs(torch.{element}), is_swizzled_scales={swizzled}"
    )
    make = f"mx_tensor.MXTensor.to_mx(x, torch.{element}, {options})"
    return Subclass(f"MXTensor.{name}", make, supports, f"{ODD} view_wider", imports=MX_FORMATS, **fields)


def _nvfp4(name: str, swizzled: bool, supports: str, **fields: Any) -> Subclass:
    make = f"nvfp4_tensor.NVFP4Tensor.to_nvfp4(x, 16, torch.tensor(0.01), torch.tensor(0.5), {swizzled})"
    return Subclass(f"NVFP4Tensor.{name}", make, supports, f"{ODD} view_wider", imports=MX_FORMATS, **fields)


def _optimizer_state(name: str) -> Subclass:
    return Subclass(
        name,
        f"{name}.zeros(x.shape, block_size=64).copy_(x)",
        "detach rebuild save to_device is_pinned all_rows first_rows view_flat copy lerp",
        "odd_rows every_other_row last_columns",
        imports=f"from torchao.optim.adam import {name}",
        pairs=False,
    )


# Only mslk makes and multiplies this tensor, so it is built and read by hand. Its scales are transposed.
_INT4_BY_HAND = """\
def int4_tensor(x):
    pairs, groups = (16 * x[..., ::2]).to(torch.int8), x.unflatten(-1, (-1, 32)).transpose(-3, -2)
    scale = groups.abs().amax(-1)
    return Q.Int4Tensor(pairs, scale, scale / 4, [1] * (x.ndim - 1) + [32], x.shape)
def int4_values(t):
    axis = t.block_size.index(32)
    pairs, scale, zero = (each.movedim(axis, -1) for each in (t.qdata, t.scale.mT, t.zero_point.mT))
    codes = torch.stack([pairs << 4 >> 4, pairs >> 4], -1).flatten(-2).unflatten(-1, (scale.shape[-1], -1))
    return (codes * scale[..., None] + zero[..., None]).flatten(-2).movedim(-1, axis).contiguous()"""


def _int4(name: str, supports: str, **fields: Any) -> Subclass:
    return Subclass(
        f"Int4Tensor.{name}",
        "int4_tensor(x)",
        supports,
        dense="int4_values(t)",
        imports=_INT4_BY_HAND,
        pairs=False,
        **fields,
    )


def _prototype(name: str, module: str, make: str, supports: str, **fields: Any) -> Subclass:
    imports = f"from torchao.{module} import {name.partition('.')[0]} as Kind"
    return Subclass(name, make, supports, imports=imports, pairs=False, **fields)


def _wrapper(name: str, module: str, arguments: str, inner: str = "_data") -> Subclass:
    """It holds a float weight, and stays around it through what FSDP does to a parameter."""
    kept = "clone detach copy rebuild to_device to_dtype empty_like new_zeros view_flat as_strided split_rows"
    return _prototype(name, module, f"Kind(x, {arguments})", f"{kept} {HALVES} t sum", dense=f"t.{inner}")


BATCH = (4, 4, 64)
_STATIC_FLOAT8 = "prototype.quantization.float8_static_quant.prototype_float8_tensor"
_PROTOTYPE_FLOAT8 = (
    f"{COMMON} {HALVES} select t aten_t transpose view_3d unsqueeze squeeze cat_rows split_columns "
    "linear matmul aten_matmul mm aten_mm addmm_"
)
PROTOTYPES = [
    _prototype(
        "PrototypeFloat8Tensor.per_row",
        _STATIC_FLOAT8,
        "Kind.from_hp(x, act_quant_scale=torch.ones(1, 1))",
        _PROTOTYPE_FLOAT8,
        declines="bmm every_other_row select_column",
    ),
    _prototype(
        "PrototypeFloat8Tensor.batch",
        _STATIC_FLOAT8,
        "Kind.from_hp(x)",
        "view_same select",
        declines="bmm",
        shape=BATCH,
    ),
    _prototype(
        "Int8QuantizedTrainingLinearWeight",
        "prototype.quantized_training.int8",
        "Kind.from_float(x)",
        "clone detach copy rebuild to_device to_dtype first_rows last_rows split_rows cat_rows new_zeros "
        "view_same as_strided linear zeros_like difference product",
        declines="split_columns cat_columns",
    ),
    _prototype(
        "GGUFQuantizedTensor",
        "prototype.quantization.gguf",
        "Kind.from_float(x, 8, torch.uint4)",
        "clone detach alias rebuild save to_device linear",
        shape=(2, 512),
    ),
    _prototype(
        "CodebookQuantizedTensor",
        "prototype.quantization.codebook",
        "Kind.from_float(x, (1, 1), torch.uint2, 16)",
        "detach rebuild last_rows t linear",
        shape=(4, 32),
    ),
    _wrapper(
        "Int8MixedPrecisionTrainingLinearWeight",
        "prototype.quantized_training.int8_mixed_precision",
        "'config'",
    ),
    _wrapper("BitNetTrainingLinearWeight", "prototype.quantized_training.bitnet", "None"),
    _wrapper("Float8TrainingWeightWrapperTensor", "prototype.moe_training.tensor", "'config'"),
    _wrapper(
        "WeightWithDynamicFloat8CastTensor", "float8.fsdp_utils", "'config', torch.float8_e5m2", "_tensor"
    ),
]
SUBCLASSES = [
    _int8("per_row", "PerRow()"),
    _int8("per_tensor", "PerTensor()", pairs=False),
    _int8("per_group", "PerGroup(32)"),
    _int8("batch", "PerRow()", shape=BATCH),
    Subclass(
        "Int8Tensor.static",
        _STATIC_INT8,
        INT8,
        imports=_WORKFLOWS,
        pairs=False,
    ),
    _intx("per_group", "(1, 32)"),
    _intx("filters", "(1, 2, 1, 1)", shape=(6, 4, 3, 3), pairs=False),
    _float8("per_row", "PerRow()", f"{FLOAT8} {SPLITS}"),
    _float8("per_tensor", "PerTensor()", f"{FLOAT8} {SPLITS}", pairs=False),
    _float8("per_group", "PerGroup(32)", f"{FLOAT8} split_rows", "split_columns", pairs=False),
    _float8("batch", "PerRow()", f"{FLOAT8} {SPLITS}", shape=BATCH),
    Subclass(
        "Float8Tensor.dynamic",
        "Q.Float8Tensor.from_hp(x, mm_config=Q.Float8MMConfig(True), "
        "act_quant_kwargs=W.QuantizeTensorToFloat8Kwargs())",
        f"{FLOAT8_MOVES} split_rows",
        imports=_WORKFLOWS,
        pairs=False,
    ),
    _mx("fp8", "float8_e4m3fn", False),
    _mx("e5m2", "float8_e5m2", False, pairs=False),
    _mx("fp4", "float4_e2m1fn_x2", False),
    _mx("swizzled", "float8_e4m3fn", True, shape=(256, 256), pairs=False),
    replace(_mx("batch", "float4_e2m1fn_x2", False, "clone select view_2d", shape=BATCH), declines=""),
    _nvfp4("plain", False, f"{NVFP4} {HALVES}"),
    _nvfp4("swizzled", True, f"{NVFP4} {HALVES}", shape=(256, 128), pairs=False),
    _nvfp4("batch", False, "clone select transpose view_2d bmm", shape=BATCH, pairs=False),
    Subclass(
        "NF4Tensor",
        "Q.to_nf4(x, 16, 4)",
        NF4,
        "first_rows last_rows first_columns every_other_row split_columns view_3d",
        dense="t.get_original_weight()",
        pairs=False,
    ),
    Subclass(
        "Int4OpaqueTensor",
        "Int4OpaqueTensor.from_hp(x, [1, 32])",
        f"{COMMON} to_dtype linear",
        shape=(16, 64),
        dense="F.linear(torch.eye(t.shape[1], dtype=t.dtype), t).T",
        imports="from torchao.prototype.quantization.int4 import Int4OpaqueTensor",
        pairs=False,
    ),
    Subclass(
        "Float8TrainingTensor.per_tensor",
        "cast(x, torch.float8_e4m3fn, None)",
        f"{TRAINING} {HALVES} transpose view_3d as_strided cat_rows split_rows sum "
        "same_size unsafe_view reshape",
        dense="t.to_original_precision()",
        imports=_TRAINING,
    ),
    Subclass(
        "Float8TrainingTensor.per_row",
        "cast(x, torch.float8_e4m3fn, None, "
        "scaling_granularity=ScalingGranularity.AXISWISE, axiswise_dim=-1)",
        "detach rebuild view_2d",
        "clone first_rows transpose split_rows",
        BATCH,
        "t.to_original_precision()",
        _TRAINING,
    ),
    _int4(
        "matrix",
        f"{COMMON} {HALVES} safetensors transpose_first view_3d cat_rows",
        declines="every_other_row",
    ),
    _int4("batch", "transpose_last view_2d cat_rows cat_middle", shape=BATCH),
    _int4("single", "squeeze_first", shape=(1, 4, 64)),
    *map(_optimizer_state, ("OptimState8bit", "OptimState4bit", "OptimStateFp8")),
    *PROTOTYPES,
]

OPERATORS = [subclass.record() for subclass in SUBCLASSES]
