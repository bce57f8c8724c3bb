"""Checks a user's quantized model. See docs/check.md."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from qtest.checking.result import Result

if TYPE_CHECKING:
    from torch import nn

    from qtest.operators import Operator


def check(
    quantized: "nn.Module",
    batches: Iterable[Any],
    float_model: "nn.Module | None" = None,
    *,
    operators: Sequence["Operator"] = (),
) -> Result:
    """Judges every quantized call on the current engine, and ranks the layers if there is a float model.

    A batch is a tensor, a tuple of arguments or a dict of keyword arguments. ``operators`` are records of
    your own kernels. The models run in a child process, so they are left as they are.
    """
    from qtest.checking.inputs import subject
    from qtest.checking.supervision import supervise

    return supervise(subject(quantized, batches, float_model, operators))
