"""Known defects in the operations of torchao's tensor subclasses."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from qtest.catalog.defects.torchao.common import MX_FORMATS, TORCHAO, assert_near
from qtest.catalog.torchao.builders.operations import signs, steps_of
from qtest.defects import Raises, Wrong, defect
from qtest.operators import Anything, Array, Close
from qtest.reference.blocks import per_block, spread

_BAD_SHAPE = Raises(r"^RuntimeError: shape '\[[\d, ]+\]' is invalid for input of size")
_SLICES = ("all_rows", "first_rows", "last_rows", "rows_from_end", "odd_rows")
_COLUMN_SLICES = ("first_columns", "last_columns", "columns_from_end", "odd_columns")


def _applies(*names: str) -> Callable[[Any], bool]:
    return lambda case: not set(names).isdisjoint(steps_of(case))


def _splits_blocks(case: Any) -> bool:
    *earlier, _ = steps_of(case)
    blocks_span_rows = "per_tensor" in case.operator or earlier == ["transpose"]
    return _applies("split_columns")(case) or (_applies("split_rows")(case) and blocks_span_rows)


def _makes(predict: Callable[[Array, Array], Array]) -> Wrong:
    """``predict`` gets the source's values and the right result."""

    def made(result: Any) -> dict[str, Any]:
        values = predict(result["source_before"].real, result["wanted"].real)
        return {"made": Close(values, 2.0**-16 * np.abs(values).max()), "blocks_fit": Anything()}

    return Wrong("^result", as_if=lambda case: {"instead": made})


def _under_scales(take: Callable[[Array], Array], groups: slice) -> Wrong:
    """The float8 codes that an operation takes, with the scales of these groups spread evenly over them."""

    def predict(source: Array, _: Array) -> Array:
        peaks = per_block(np.max, np.abs(source), (32,))
        codes = take(source / spread(peaks, source.shape))
        return codes * spread(peaks[:, groups], codes.shape)

    return _makes(predict)


def _same_signs(result: Any) -> dict[str, Anything]:
    assert (np.sign(result["made"].real) == np.sign(result["wanted"].real)).all(), "the elements changed too"
    return {"made": Anything()}


def _ramp(*shape: int) -> torch.Tensor:
    """Values that grow a thousandfold, so that no two groups have the same scale."""
    return torch.logspace(0, 3, torch.Size(shape).numel()).view(shape)


def _float8(x: torch.Tensor, group: int = 0) -> Any:
    from torchao.quantization import Float8Tensor, PerGroup, PerRow

    return Float8Tensor.from_hp(x, granularity=PerGroup(group) if group else PerRow())


def _mx(x: torch.Tensor, element: torch.dtype = torch.float8_e4m3fn, swizzled: bool = False) -> Any:
    from torchao.prototype.mx_formats.mx_tensor import MXTensor

    return MXTensor.to_mx(x, element, is_swizzled_scales=swizzled)


def _assert_commutes(tensor: Any, operation: Callable[[Any], Any]) -> None:
    assert_near(operation(tensor).dequantize(), operation(tensor.dequantize()))


@defect(
    op="Tensor.to(dtype) on Int8Tensor, Float8Tensor, MXTensor and Int4OpaqueTensor",
    needs=TORCHAO,
    condition="The dtype is another one, as in `model.to(torch.bfloat16)` after quantizing.",
    symptom=_makes(lambda source, _: source),
    workaround="Convert the model before quantizing it.",
    control_is_workaround=True,
    report="https://github.com/pytorch/ao/issues/4358",
    operators=("Int8Tensor.*", "Float8Tensor.*", "MXTensor.*", "Int4OpaqueTensor.*"),
    when=lambda case: steps_of(case) == ("to_dtype",),
)
def subclass_ignores_to_dtype(trigger: bool) -> None:
    """Most quantized tensors ignore to(dtype)."""
    x = torch.ones(1, 2)
    dtype = _float8(x if trigger else x.bfloat16()).to(torch.bfloat16).dtype
    assert dtype == torch.bfloat16, f"got {dtype}, expected torch.bfloat16"


@defect(
    op="select and index on Int8Tensor and Float8Tensor",
    needs=TORCHAO,
    condition="One scale serves all rows, and the row is not the first.",
    symptom=Raises("^IndexError: index . is out of bounds for dimension 0 with size 1"),
    operators=("Int8Tensor.*.operations", "Float8Tensor.*.operations"),
    when=lambda case: (
        _applies("select", "index")(case) and ("per_row" not in case.operator or len(steps_of(case)) > 1)
    ),
)
def select_indexes_shared_scale(trigger: bool) -> None:
    """Taking a row of a quantized tensor indexes its scale too, even if there is only one."""
    from torchao.quantization import Int8Tensor, PerRow, PerTensor

    _assert_commutes(Int8Tensor.from_hp(_ramp(2, 4), PerTensor() if trigger else PerRow()), lambda t: t[1])


@defect(
    op="slice on Float8Tensor and Int8Tensor",
    needs=TORCHAO,
    condition="A slice starts or ends inside a group. An Int8Tensor raises later, when it is used.",
    symptom=(_under_scales(lambda codes: codes[:, 24:48], np.s_[:2]), _BAD_SHAPE),
    workaround="Slice at multiples of the group size.",
    control_is_workaround=True,
    operators=("*Tensor.per_group.operations",),
    when=_applies("odd_columns"),
)
def slice_across_groups(trigger: bool) -> None:
    """A slice that cuts through groups spreads their scales evenly, so values get their neighbours'."""
    _assert_commutes(_float8(_ramp(1, 64), 32), lambda t: t[:, 24:48] if trigger else t[:, 32:])


@defect(
    op="cat on Float8Tensor",
    needs=TORCHAO,
    condition="Tensors with equal scales by group are joined along their groups.",
    symptom=_under_scales(lambda codes: np.hstack([codes, codes]), np.s_[:]),
    operators=("Float8Tensor.per_group.operations",),
    when=_applies("cat_columns"),
)
def float8_cat_stretches_groups(trigger: bool) -> None:
    """Joining float8 tensors keeps the scales of the first, and stretches its groups over all."""
    _assert_commutes(_float8(_ramp(1, 64), 32), lambda t: torch.cat([t, t], 1 if trigger else 0))


@defect(
    op="view on Float8Tensor",
    needs=TORCHAO,
    condition="The view goes from three dimensions to two, or from two to three with one scale.",
    symptom=_BAD_SHAPE,
    operators=("Float8Tensor.*.operations",),
    when=lambda case: (
        _applies("view_2d")(case) or (_applies("view_3d")(case) and "per_tensor" in case.operator)
    ),
)
def float8_view_misshapes_scales(trigger: bool) -> None:
    """Float8Tensor.view has branches for a change of rank, which misshape the scales and raise."""
    source, target = ((2, 4, 8), (8, 8)) if trigger else ((8, 8), (2, 4, 8))
    _assert_commutes(_float8(_ramp(*source)), lambda t: t.view(target))


@defect(
    op="split on Float8Tensor",
    needs=TORCHAO,
    condition="The split runs through the blocks, as one along the rows' length does.",
    symptom=(
        Wrong(
            "^result",
            as_if=lambda case: {"instead": lambda _: {"layout": Anything(), "blocks_fit": Anything()}},
        ),
        Raises("^ZeroDivisionError"),
    ),
    workaround="Take slices.",
    control_is_workaround=True,
    operators=("*Float8Tensor.*.operations",),
    when=_splits_blocks,
)
def float8_split_corrupts_source(trigger: bool) -> None:
    """Splitting a float8 tensor overwrites the block size of the tensor that was split."""
    tensor = _float8(_ramp(2, 8))
    tensor.split(4, 1) if trigger else (tensor[:, :4], tensor[:, 4:])
    assert tensor.block_size == [1, 8], f"the block size is {tensor.block_size}, expected [1, 8]"


@defect(
    op="t on Float8Tensor",
    needs=TORCHAO,
    condition="The result of `t()` is sliced, split, viewed or transposed.",
    symptom=Raises("^(AttributeError|TypeError): 'tuple' object"),
    workaround="Use `transpose(0, 1)`.",
    control_is_workaround=True,
    operators=("Float8Tensor.*.operations",),
    when=lambda case: steps_of(case)[:-1] == ("t",),
)
def float8_t_makes_block_a_tuple(trigger: bool) -> None:
    """t() stores the block size as a tuple, on which the other operations raise."""
    _assert_commutes(_float8(_ramp(4, 8)), lambda t: (t.t() if trigger else t.transpose(0, 1))[:4])


@defect(
    op="F.conv2d with an IntxUnpackedToInt8Tensor",
    needs=TORCHAO,
    condition="The bias, stride, padding, dilation or groups are passed by keyword.",
    symptom=_makes(lambda source, wanted: wanted[..., 1:-1, 1:-1] - signs(len(source))[:, None, None]),
    workaround="Pass the arguments by position.",
    control_is_workaround=True,
    operators=("IntxUnpacked*.operations",),
    when=_applies("conv2d_keywords"),
)
def intx_conv2d_drops_keywords(trigger: bool) -> None:
    """F.conv2d with an intx weight ignores every argument that is passed by keyword."""
    from torchao.quantization import IntxUnpackedToInt8Tensor

    x = torch.ones(1, 2, 4, 4)
    weight = IntxUnpackedToInt8Tensor.from_hp(torch.ones(1, 2, 1, 1), (1, 2, 1, 1), torch.int8)
    y = F.conv2d(x, weight, stride=2) if trigger else F.conv2d(x, weight, None, 2)
    assert_near(y, F.conv2d(x, weight.dequantize(), stride=2))


@defect(
    op="aten::embedding with an IntxUnpackedToInt8Tensor",
    needs=TORCHAO,
    condition="The operator is called directly, as `torch.embedding` and traced graphs do.",
    symptom=Raises("^RuntimeError: Expected tensor for argument #1 'indices'"),
    workaround="Call `F.embedding`.",
    control_is_workaround=True,
    operators=("IntxUnpacked*.operations",),
    when=_applies("aten_embedding"),
)
def intx_embedding_swaps_arguments(trigger: bool) -> None:
    """The intx tensor reads the arguments of aten::embedding in the order of F.embedding."""
    from torchao.quantization import IntxUnpackedToInt8Tensor

    weight, indices = IntxUnpackedToInt8Tensor.from_hp(_ramp(2, 4), (1, 4), torch.int8), torch.tensor([1])
    torch.embedding(weight, indices) if trigger else F.embedding(indices, weight)


@defect(
    op="addmm with an MXTensor or NVFP4Tensor",
    needs=MX_FORMATS,
    condition="`alpha` or `beta` is not 1.",
    symptom=_makes(lambda source, wanted: (wanted + signs(len(source))) / 2),
    operators=("MXTensor.*.operations", "NVFP4Tensor.*.operations"),
    when=_applies("addmm_scaled"),
)
def mx_addmm_drops_factors(trigger: bool) -> None:
    """addmm with an MX or NVFP4 operand ignores alpha and beta."""
    x, alpha = _mx(torch.ones(2, 32)), 2 if trigger else 1
    assert_near(torch.addmm(torch.zeros(2), x, x.t(), alpha=alpha), torch.full((2, 2), 32.0 * alpha))


@defect(
    op="view on MXTensor and NVFP4Tensor",
    needs=MX_FORMATS,
    condition="The scales are swizzled, and the view has rows of another length.",
    symptom=Wrong("^result", as_if=lambda case: {"instead": _same_signs}),
    operators=("*Tensor.swizzled.operations",),
    when=_applies("view_wider"),
)
def swizzled_view_scrambles_scales(trigger: bool) -> None:
    """A view keeps swizzled scales as they lie, so each group gets the scale of another."""
    _assert_commutes(_mx(_ramp(256, 128), swizzled=trigger), lambda t: t.view(128, 256))


@defect(
    op="view on Int4Tensor",
    needs=TORCHAO,
    condition="The view joins or splits a batch of matrices, whose rows have more than one group.",
    symptom=Wrong("^result", as_if=lambda case: {"instead": _same_signs}),
    operators=("Int4Tensor.*.operations",),
    when=_applies("view_2d", "view_3d"),
)
def int4_view_scrambles_scales(trigger: bool) -> None:
    """A view reshapes the transposed scales of an int4 tensor as they lie, so groups get those of others."""
    from torchao.quantization import Int4Tensor

    groups = 2 if trigger else 1
    scales, pairs = _ramp(2, groups, 3), torch.zeros(2, 3, 16 * groups, dtype=torch.int8)
    joined = Int4Tensor(pairs, scales, scales, [1, 1, 32], (2, 3, 32 * groups)).view(6, 32 * groups)
    assert_near(joined.scale, torch.cat(list(scales), 1))


@defect(
    op="slice on MXTensor",
    needs=MX_FORMATS,
    condition="Columns are sliced, as tensor parallelism does, from a weight with swizzled scales.",
    symptom=_BAD_SHAPE,
    operators=("MXTensor.swizzled.operations",),
    when=_applies(*_COLUMN_SLICES),
)
def mx_swizzled_column_slice(trigger: bool) -> None:
    """A column slice of swizzled MX scales counts in NVFP4's groups of 16, and raises."""
    _mx(_ramp(256, 256), swizzled=True).narrow(1 if trigger else 0, 128, 128)


@defect(
    op="slice on NVFP4Tensor",
    needs=MX_FORMATS,
    condition="The scales are swizzled, and a slice of columns counts from the end.",
    symptom=_BAD_SHAPE,
    workaround="Count from the start.",
    control_is_workaround=True,
    operators=("NVFP4Tensor.swizzled.operations",),
    when=_applies("columns_from_end"),
)
def swizzled_slice_from_end(trigger: bool) -> None:
    """A slice of swizzled scales takes a negative start for a place before the first, and raises."""
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor

    start = -64 if trigger else 64
    _assert_commutes(NVFP4Tensor.to_nvfp4(_ramp(256, 128), is_swizzled_scales=True), lambda t: t[:, start:])


@defect(
    op="dequantize on MXTensor",
    needs=MX_FORMATS,
    condition="The tensor is a slice of columns.",
    symptom=(Raises(r"^AssertionError: in to_dtype: assert data_lp.is_contiguous\(\)"), _BAD_SHAPE),
    operators=("MXTensor.fp?.operations", "MXTensor.e5m2.operations"),
    when=_applies(*_COLUMN_SLICES),
)
def mx_column_slice_taken_for_transpose(trigger: bool) -> None:
    """An MX tensor that is not contiguous is taken for a transposed one, so a column slice is unusable."""
    _assert_commutes(_mx(_ramp(2, 64)), lambda t: t[:, :32] if trigger else t[:1])


@defect(
    op="slice on MXTensor",
    needs=MX_FORMATS,
    condition="The elements are e5m2 or 6-bit.",
    symptom=_BAD_SHAPE,
    operators=("MXTensor.e5m2.operations",),
    when=_applies(*_SLICES),
)
def mx_slice_takes_bytes_for_pairs(trigger: bool) -> None:
    """Slicing takes every MX element but e4m3 for a packed pair, and raises."""
    _assert_commutes(
        _mx(_ramp(2, 32), torch.float8_e5m2 if trigger else torch.float8_e4m3fn), lambda t: t[:1]
    )


@defect(
    op="slice on MXTensor",
    needs=MX_FORMATS,
    condition="The tensor is transposed.",
    symptom=_BAD_SHAPE,
    workaround="Slice first.",
    control_is_workaround=True,
    operators=("MXTensor.*.operations",),
    when=lambda case: steps_of(case) in (("t", "last_rows"), ("t", "last_columns")),
)
def mx_slice_ignores_transpose(trigger: bool) -> None:
    """Slicing looks for the groups of a transposed MX tensor along its rows, and raises."""
    _assert_commutes(_mx(_ramp(2, 32)), lambda t: t.t()[:, :1] if trigger else t[:1].t())


@defect(
    op="torch.save of an MXTensor",
    needs=MX_FORMATS,
    condition="The tensor is a slice that starts after the first element.",
    symptom=Raises("^RuntimeError: Attempted to access the data pointer on an invalid python storage"),
    workaround="Clone the slice.",
    control_is_workaround=True,
    operators=("MXTensor.*.operations",),
    when=lambda case: steps_of(case) in (("last_rows", "save"), ("last_columns", "save")),
)
def mx_slice_cannot_be_saved(trigger: bool) -> None:
    """A slice of an MX tensor cannot be saved."""
    part = _mx(_ramp(2, 32))[1:]
    torch.save(part if trigger else part.clone(), io.BytesIO())


@defect(
    op="clone on NF4Tensor",
    needs=TORCHAO,
    condition="The block sizes are not the default ones.",
    symptom=Raises("^AssertionError: Number of scalers must be divisible"),
    operators=("NF4Tensor.operations",),
    when=_applies("clone", "deepcopy"),
)
def nf4_clone_resets_block_sizes(trigger: bool) -> None:
    """Cloning or deep-copying an NF4 tensor quantizes it again, with the default block sizes."""
    from torchao.quantization import to_nf4

    (to_nf4(_ramp(4, 64), 16, 4) if trigger else to_nf4(_ramp(256, 64))).clone()


@defect(
    op="t and view on NF4Tensor",
    needs=TORCHAO,
    condition="The result is a matrix of another shape.",
    symptom=(
        _makes(lambda source, _: source),
        Raises("mat1 and mat2 shapes cannot be multiplied"),
    ),
    operators=("NF4Tensor.operations",),
    when=_applies("t", "view_wider", "mm"),
)
def nf4_keeps_its_shape(trigger: bool) -> None:
    """t() and view() change the strides of an NF4 tensor, and leave its shape."""
    from torchao.quantization import to_nf4

    x = _ramp(2, 8) if trigger else _ramp(4, 4)
    shape = to_nf4(x, 4, 4).t().shape
    assert shape == x.t().shape, f"got {shape}, expected {x.t().shape}"


@defect(
    op="Tensor.to on GGUFQuantizedTensor",
    needs=TORCHAO,
    condition="The tensor is moved to a device or a dtype.",
    symptom=Raises("^TypeError: .* unexpected keyword argument 'non_blocking'"),
    operators=("GGUFQuantizedTensor.operations",),
    when=_applies("to_device"),
)
def gguf_cannot_be_moved(trigger: bool) -> None:
    """A GGUF tensor passes `non_blocking` on to its constructor, so `to` always raises."""
    from torchao.prototype.quantization.gguf import GGUFQuantizedTensor

    tensor = GGUFQuantizedTensor.from_float(_ramp(1, 256), 8, torch.uint4)  # type: ignore[attr-defined]
    _assert_commutes(tensor, lambda t: t.to("cpu") if trigger else t.clone())
