"""The record of a view or copy of a quantized tensor, made for one real call.

These operators compute nothing, so the reference is the same operator on the tensor's real values.
"""

from functools import partial
from typing import Any

import torch

from qtest.graph.calls import Call, tensors_in
from qtest.graph.kinds import is_move
from qtest.operators import Depending, Operator, Quantized, Rounded
from qtest.operators.execution import describe

_EXACT = 0.01


def move_case(call: Call) -> tuple[Operator, dict[str, Any]] | None:
    """The record and its arguments, if the call moves the elements of one quantized tensor."""
    quantized = [each for each in tensors_in([call.args, call.kwargs]) if each.is_quantized]
    addresses_storage = call.operator.startswith(("as_strided", "set_", "resize_"))
    if not is_move(call) or addresses_storage or len(quantized) != 1 or quantized[0] is not call.args[0]:
        return None
    x = describe(call.args[0])
    moved = call.function(torch.from_numpy(x.real), *call.args[1:], **call.kwargs)
    expected = [Depending(partial(_on_its_own_grid, real, x.dtype)) for real in tensors_in(moved)]
    formals = call.function._schema.arguments
    source = ", ".join(
        f"{each.name}={each.name}_" if each.kwarg_only else f"{each.name}_" for each in formals
    )
    operator = Operator(
        name=f"moved by {call.operator}",
        call=f"torch.ops.{call.function}({source})",
        sample=lambda draw: {},
        reference=lambda **_: expected[0] if isinstance(moved, torch.Tensor) else expected,
        writes=["self_"] if call.written() else [],
    )
    return operator, {f"{name}_": value for name, value in call.named().items()}


def _on_its_own_grid(real: torch.Tensor, dtype: str, got: Any) -> Rounded:
    assert isinstance(got, Quantized), "the result is not quantized"
    return Rounded(real.numpy(), got.scale, got.zero_point, dtype, got.axis, tolerance=_EXACT)
