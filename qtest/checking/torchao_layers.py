"""The record of a call on one of torchao's weights, made from the codes and scales that the weight stores."""

import base64
import io
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from qtest.catalog.torchao.builders.recipes import Recipe
from qtest.catalog.torchao.builders.records import IMPORTS, NEEDS, close
from qtest.catalog.torchao.configs import INT7, INT8, TOKENS
from qtest.graph.calls import Call, is_torchao
from qtest.operators import Array, Operator, Source, Tensor
from qtest.operators.execution import describe
from qtest.reference.blocks import PER_ROW, PER_TENSOR, Block, spread
from qtest.reference.estimates import UNQUANTIZED, Estimate, Scheme
from qtest.reference.float_schemes import Float8

_FORMALS = {"linear": ("input", "weight", "bias"), "embedding": ("input", "weight")}
_LOAD = "import base64, io\nstored = torch.load(io.BytesIO(base64.b64decode(saved)), weights_only=False)"


@dataclass(frozen=True)
class _Layer:
    """`config` names the records whose known defects apply."""

    config: str
    weight: Array
    activations: Scheme = UNQUANTIZED


@dataclass(frozen=True)
class _Stored:
    """The scheme of a weight that has been rounded already. `lost` marks where it is NaN, and should be 0."""

    lost: Array

    def rounded(self, x: Array, dtype: str, guarded: bool = True) -> Estimate:
        return Estimate.exactly(x if guarded else np.where(self.lost, np.nan, x)).held_in(dtype)


@dataclass(frozen=True)
class _Scaled:
    """The scheme of an input that is multiplied first, as SmoothQuant and AWQ have it."""

    factors: Array
    scheme: Scheme

    def rounded(self, x: Array, dtype: str, guarded: bool = True) -> Estimate:
        scaled = describe(torch.tensor(x * self.factors).to(getattr(torch, dtype))).real
        return self.scheme.rounded(scaled, dtype, guarded).held_in(dtype)


class _Saved(Source):
    """A weight as source, which is written out only if a script needs it."""

    def __init__(self, weight: torch.Tensor) -> None:
        vars(self)["weight"] = weight

    @property
    def text(self) -> str:
        torch.save(vars(self)["weight"].detach(), file := io.BytesIO())
        return repr(base64.b64encode(file.getvalue()))


def torchao_case(call: Call) -> tuple[Operator, dict[str, Any], dict[str, Any]] | None:
    """The record, its arguments and its options, for a linear layer or an embedding in a known format."""
    if call.operator not in _FORMALS or call.is_dispatched:
        return None
    given = dict(zip(_FORMALS[call.operator], call.args, strict=False)) | call.kwargs
    x, weight = given["input"], given["weight"]
    read = _FORMATS.get(type(weight).__name__)
    if is_torchao(x) or read is None or (layer := read(weight)) is None:
        return None
    if call.operator == "embedding":
        return None if given.get("max_norm") else _embedding(layer, x, weight)
    if (factors := getattr(weight, "act_pre_scale", None)) is not None:
        layer = replace(layer, activations=_Scaled(_real(factors), layer.activations))
    return _linear(layer, x, weight, given.get("bias"), by_keyword="bias" in call.kwargs)


def _linear(
    layer: _Layer, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, by_keyword: bool
) -> tuple[Operator, dict[str, Any], dict[str, Any]]:
    lost = np.isnan(layer.weight)
    recipe = Recipe(f"{layer.config}.stored", "", _Stored(lost), layer.activations)
    call = f"F.linear(x, stored, {'bias=' if by_keyword else ''}bias)"
    record = replace(recipe.linear_record(), prepare=f"{IMPORTS}\n{_LOAD}", call=call)
    values = Tensor(np.where(lost, 0.0, layer.weight), "float64")
    has_zeros = lost.any() or not x.any(-1).all()
    options = {"call": "keyword_bias" if by_keyword else "function", "fill": "zero_row" if has_zeros else ""}
    return record, {"x": x, "weight": values, "bias": bias, "saved": _Saved(weight)}, options


def _embedding(
    layer: _Layer, indices: torch.Tensor, weight: torch.Tensor
) -> tuple[Operator, dict[str, Any], dict[str, Any]]:
    dtype = str(weight.dtype).removeprefix("torch.")
    record = Operator(
        name=f"{layer.config}.stored.embedding",
        prepare=f"{IMPORTS}\n{_LOAD}",
        call="F.embedding(x, stored)",
        sample=lambda draw: {},
        reference=lambda x, **_: close(Estimate.exactly(layer.weight[x.values]).held_in(dtype), dtype),
        needs=NEEDS,
    )
    return record, {"x": indices, "saved": _Saved(weight)}, {}


def _real(tensor: torch.Tensor) -> Array:
    values: Array = describe(tensor).real
    return values


def _affine(weight: Any) -> Array:
    """Each block has one scale, and may have a zero point."""
    codes = _real(weight.qdata)
    blocks = [whole // size for whole, size in zip(codes.shape, weight.block_size, strict=True)]
    if (zero_point := getattr(weight, "zero_point", None)) is not None:
        codes -= spread(_real(zero_point).reshape(blocks), codes.shape)
    return np.asarray(codes * spread(_real(weight.scale).reshape(blocks), codes.shape))


def _block(granularity: Any) -> Block:
    return {"PerTensor": PER_TENSOR, "PerRow": PER_ROW}[type(granularity).__name__]


def _int8(weight: Any) -> _Layer:
    if (options := weight.act_quant_kwargs) is None:
        return _Layer("Int8WeightOnlyConfig", _affine(weight))
    scheme = INT7 if options.reduce_range else INT8
    scheme = replace(scheme, block=_block(options.granularity), mapping=options.mapping_type.name)
    if weight.act_quant_scale is not None:
        zero_point = weight.act_quant_zero_point
        given = _real(weight.act_quant_scale).item(), 0 if zero_point is None else _real(zero_point).item()
        scheme = replace(scheme, static=given)
    return _Layer("Int8DynamicActivationInt8WeightConfig", _affine(weight), scheme)


def _intx(weight: Any) -> _Layer:
    if weight.activation_quantization is None:
        return _Layer("IntxWeightOnlyConfig", _affine(weight))
    return _Layer("Int8DynamicActivationIntxWeightConfig", _affine(weight), TOKENS)


def _float8(weight: Any) -> _Layer:
    if (options := weight.act_quant_kwargs) is None:
        return _Layer("Float8WeightOnlyConfig", _affine(weight))
    element = str(options.float8_dtype).removeprefix("torch.")
    bounds = options.hp_value_lb or 0.0, options.hp_value_ub or np.inf
    scheme = Float8(element, _block(options.granularity), *bounds)
    return _Layer("Float8DynamicActivationFloat8WeightConfig", _affine(weight), scheme)


def _int4(weight: Any) -> _Layer | None:
    """Only the kernel knows how the codes are packed, so it reads them out with scales of 1."""
    if weight.act_mapping_type is not None:
        return None
    group, (outputs, inputs) = weight.block_size[1], weight.shape
    neutral = torch.tensor([1.0, 0.0]).expand(weight.scale_and_zero.shape).contiguous()
    codes = torch._weight_int4pack_mm_for_cpu(torch.eye(inputs), weight.qdata, group, neutral)
    scales, offsets = _real(weight.scale_and_zero).repeat(group, axis=0).T
    return _Layer("PrototypeInt4WeightOnlyConfig", (np.rint(_real(codes).T) * scales + offsets)[:outputs])


_FORMATS = {
    "Int8Tensor": _int8,
    "IntxUnpackedToInt8Tensor": _intx,
    "Float8Tensor": _float8,
    "Int4OpaqueTensor": _int4,
}
