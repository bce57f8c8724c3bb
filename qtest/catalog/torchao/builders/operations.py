"""Operations on a tensor ``t``, as source that means the same for a subclass and for its dense values."""

from dataclasses import dataclass

import numpy as np

from qtest.operators import Array, Case

HELPERS = """\
import copy, io
def half(t, dim): return t.shape[dim] // 2
def signs(*shape, like):
    return (torch.arange(torch.Size(shape).numel()) ** 2 % 7 % 3 - 1).view(shape).to(like.dtype)
def saved(t):
    torch.save(t, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)
def through_safetensors(t):
    from torchao.prototype.safetensors import safetensors_support as S
    tensors, metadata = S.flatten_tensor_state_dict({"layer.weight": t})
    return S.unflatten_tensor_state_dict(tensors, metadata)[0]["layer.weight"]
def rebuilt(t):
    if type(t) is torch.Tensor: return t
    names, context = t.__tensor_flatten__()
    parts = {name: getattr(t, name) for name in names}
    return type(t).__tensor_unflatten__(parts, context, t.shape, t.stride())
def copied(t):
    target = make(torch.rand(t.shape)) if type(t) is not torch.Tensor else torch.empty_like(t)
    target.copy_(t)
    return target
def assigned(t):
    parameter = torch.nn.Parameter(t.clone(), requires_grad=False)
    parameter.data = t
    return parameter.detach()"""


def signs(count: int) -> Array:
    """What the helper of that name gives. Every format holds such an operand exactly."""
    return np.asarray(np.arange(count) ** 2 % 7 % 3 - 1)


def steps_of(case: Case) -> tuple[str, ...]:
    """The names of the operations that a case applies."""
    return tuple(case.options.get("steps", "detach").split())


@dataclass(frozen=True)
class Operation:
    """It takes tensors of these ``ranks``. ``gives`` is how it changes the rank, if the result can go on.

    ``error`` is relative to the largest value of the result.
    """

    source: str
    ranks: tuple[int, ...] = (1, 2, 3, 4)
    gives: int | None = None
    error: float = 0.0


def _product(source: str, rank: int = 2) -> Operation:
    return Operation(source, (rank,), error=2.0**-16)


MATRICES = (2, 3)
OPERATIONS = {
    "clone": Operation("t.clone()", gives=0),
    "detach": Operation("t.detach()"),
    "alias": Operation("torch.ops.aten.alias(t)"),
    "contiguous": Operation("t.contiguous()", gives=0),
    "aten_contiguous": Operation("torch.inference_mode()(torch.ops.aten.contiguous)(t)"),
    "deepcopy": Operation("copy.deepcopy(t)"),
    "copy": Operation("copied(t)"),
    "assign": Operation("assigned(t)"),
    "shallow_copy": Operation("torch.tensor(torch._has_compatible_shallow_copy_type(t, t))"),
    "empty_like": Operation("torch.tensor(torch.empty_like(t).shape)"),
    "new_zeros": Operation("torch.tensor(t.new_zeros(half(t, 0), t.shape[1]).shape)", (2,)),
    "same_size": Operation("torch.tensor(t.is_same_size(t))"),
    "zeros_like": Operation("torch.zeros_like(t)"),
    "difference": Operation("t - signs(*t.shape, like=t)"),
    "product": Operation("t * signs(*t.shape, like=t)"),
    "lerp": Operation("t.lerp(signs(*t.shape, like=t), 0.25)"),
    "unsafe_view": Operation("torch.ops.aten._unsafe_view(t, [-1])"),
    "reshape": Operation("torch.inference_mode()(torch.ops.aten.reshape)(t, [-1])"),
    "rebuild": Operation("rebuilt(t)"),
    "save": Operation("saved(t)", gives=0),
    "safetensors": Operation("through_safetensors(t)", gives=0),
    "to_device": Operation("torch.ops.aten._to_copy(t, dtype=t.dtype, device=t.device)"),
    "to_layout": Operation("torch.inference_mode()(torch.ops.aten.to.dtype_layout)(t, device=t.device)"),
    "cpu": Operation("t.cpu()"),
    "to_dtype": Operation("t.to(torch.bfloat16)", error=2.0**-6),
    "is_pinned": Operation("torch.tensor(t.is_pinned())"),
    "all_rows": Operation("torch.ops.aten.slice(t, 0, 0, len(t))"),
    "narrow_all": Operation("t.narrow(0, 0, len(t))"),
    "first_rows": Operation("t[: half(t, 0)]", MATRICES, 0),
    "last_rows": Operation("t[half(t, 0) :]", MATRICES, 0),
    "first_columns": Operation("t[..., : half(t, -1)]", MATRICES),
    "last_columns": Operation("t.narrow(t.ndim - 1, half(t, -1), half(t, -1))", MATRICES, 0),
    "rows_from_end": Operation("t[-half(t, 0) :]", MATRICES),
    "columns_from_end": Operation("t[..., -half(t, -1) :]", MATRICES),
    "odd_rows": Operation("t[1:4]", MATRICES),
    "odd_columns": Operation("t[..., 24:48]", MATRICES),
    "every_other_row": Operation("t[::2]", MATRICES),
    "select": Operation("t[1]", MATRICES, -1),
    "select_column": Operation("t[:, 1]", MATRICES),
    "index": Operation("t[torch.tensor([2, 0, 2])]", MATRICES, 0),
    "t": Operation("t.t()", (2,), 0),
    "aten_t": Operation("torch.ops.aten.t(t)", (2,)),
    "transpose": Operation("t.transpose(-2, -1)", MATRICES, 0),
    "transpose_first": Operation("t.transpose(0, 1)", MATRICES),
    "transpose_last": Operation("t.transpose(1, 2)", (3,)),
    "view_same": Operation("t.view(*t.shape[:-1], -1)", MATRICES),
    "view_as": Operation("t.view_as(torch.zeros(t.shape))"),
    "view_flat": Operation("t.view(-1)"),
    "view_wider": Operation("t.view(half(t, 0), 2 * t.shape[1])", (2,)),
    "view_3d": Operation("t.view(2, half(t, 0), t.shape[1])", (2,), 1),
    "view_2d": Operation("t.view(t.shape[0] * t.shape[1], t.shape[2])", (3,), -1),
    "as_strided": Operation("t.as_strided(t.shape, (t.shape[1], 1), 0)", (2,)),
    "unsqueeze": Operation("t.unsqueeze(0)", (2,)),
    "squeeze": Operation("t.unsqueeze(0).squeeze(0)", (2,)),
    "squeeze_first": Operation("t.squeeze(0)", (3,)),
    "cat_middle": Operation("torch.cat([t, t], 1)", (3,)),
    "cat_rows": Operation("torch.cat([t, t])", MATRICES, 0),
    "cat_columns": Operation("torch.cat([t, t], -1)", MATRICES, 0),
    "split_rows": Operation("t.split(half(t, 0))[1]", MATRICES, 0),
    "split_columns": Operation("t.split(half(t, -1), dim=-1)[1]", MATRICES, 0),
    "sum": _product("t.sum([0])"),
    "linear": _product("F.linear(signs(3, t.shape[1], like=t), t, signs(len(t), like=t))"),
    "linear_without_bias": _product("F.linear(signs(3, t.shape[1], like=t), t)"),
    "matmul": _product("torch.matmul(signs(3, t.shape[1], like=t), t.t())"),
    "aten_matmul": _product(
        "torch.inference_mode()(torch.ops.aten.matmul)(signs(3, t.shape[1], like=t), t.t())"
    ),
    "mm": _product("torch.mm(signs(3, t.shape[1], like=t), t.t())"),
    "aten_mm": _product("torch.ops.aten.mm(signs(3, t.shape[1], like=t), t.t())"),
    "addmm": _product("torch.addmm(signs(len(t), like=t), signs(3, t.shape[1], like=t), t.t())"),
    "addmm_scaled": _product(
        "torch.addmm(signs(len(t), like=t), signs(3, t.shape[1], like=t), t.t(), alpha=2)"
    ),
    "addmm_": _product("signs(3, len(t), like=t).addmm_(signs(3, t.shape[1], like=t), t.t())"),
    "bmm": _product("torch.bmm(signs(len(t), 3, t.shape[2], like=t), t.transpose(1, 2))", 3),
    "grouped_mm": _product(
        "torch._grouped_mm(signs(len(t), t.shape[2], like=t), t.transpose(1, 2), "
        "torch.arange(len(t)).int() + 1)",
        3,
    ),
    "embedding": Operation("F.embedding(torch.tensor([[2, 0], [1, 2]]), t, padding_idx=1)", (2,)),
    "aten_embedding": Operation("torch.ops.aten.embedding(t, torch.tensor([2, 0]))", (2,)),
    "conv2d": _product(
        "F.conv2d(signs(1, 2 * t.shape[1], 7, 7, like=t), t, signs(len(t), like=t), 2, 1, 2, 2)", 4
    ),
    "conv2d_defaults": _product(
        "torch.inference_mode()(torch.ops.aten.conv2d)(signs(1, t.shape[1], 4, 4, like=t), t)", 4
    ),
    "conv2d_keywords": _product(
        "F.conv2d(signs(1, t.shape[1], 5, 5, like=t), t, bias=signs(len(t), like=t), padding=1)", 4
    ),
}
