"""Takes models and batches as users have them, and refuses by name what cannot be checked."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from qtest.checking.result import UsageError
from qtest.graph.calls import Batch
from qtest.graph.flows import flow
from qtest.operators import Operator


@dataclass(frozen=True)
class Subject:
    """`given` is read anew by each child process, so that no more than one batch is held at a time."""

    quantized: nn.Module
    given: Iterable[Any]
    float_model: nn.Module | None
    operators: Sequence[Operator] = ()

    def batches(self) -> Iterator[Batch]:
        number = 0
        try:
            for number, each in enumerate(self.given, 1):
                yield _batch(each, number)
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(f"reading batch {number + 1} failed: {type(error).__name__}: {error}") from error
        if not number:
            raise UsageError("there are no batches, so nothing can be checked")


def subject(quantized: Any, batches: Any, float_model: Any, operators: Sequence[Operator] = ()) -> Subject:
    if isinstance(batches, torch.Tensor | Mapping | str) or not isinstance(batches, Iterable):
        raise UsageError(
            f"batches must be a list of batches, not {_kind(batches)}: put a single batch in [ ]"
        )
    if quantized is float_model is not None:
        raise UsageError("the float model is the quantized model itself: quantize a copy, or pass None")
    checked = _model(quantized, "the quantized model")
    original = None if float_model is None else _model(float_model, "the float model")
    return Subject(checked, batches, original, operators)


def through_flow(name: str, float_model: Any, batches: Any) -> Subject:
    """Quantizes the model with one of the suites' flows, which calibrates on the same batches."""
    plain = subject(float_model, batches, None)
    model, listed = plain.quantized, list(plain.given)
    to_evaluation(model)
    inputs = [_positional(model, batch) for batch in Subject(model, listed, None).batches()]
    return Subject(flow(name)(model, inputs).lowered, listed, model)


def to_evaluation(model: nn.Module) -> None:
    """As `eval()`, which an exported model refuses."""
    for module in model.modules():
        module.training = False


def _model(model: Any, role: str) -> nn.Module:
    if isinstance(model, torch.export.ExportedProgram):
        model = model.module()
    if not isinstance(model, nn.Module):
        raise UsageError(f"{role} must be a torch.nn.Module, not {_kind(model)}")
    _require_cpu([*model.parameters(), *model.buffers()], role)
    return model


def _batch(given: Any, number: int) -> Batch:
    if isinstance(given, torch.Tensor | nn.utils.rnn.PackedSequence):
        batch = Batch((given,))
    elif isinstance(given, Mapping):
        batch = Batch((), dict(given))
    elif isinstance(given, tuple | list):
        batch = Batch(tuple(given))
    else:
        wanted = "a tensor, a tuple of arguments or a dict of keyword arguments"
        raise UsageError(f"batch {number} must be {wanted}, not {_kind(given)}")
    _require_cpu(batch.tensors(), f"batch {number}")
    return batch


def _positional(model: nn.Module, batch: Batch) -> tuple[Any, ...]:
    if not batch.kwargs:
        return batch.args
    bound = inspect.signature(model.forward).bind(*batch.args, **batch.kwargs)
    if bound.kwargs:
        bound.apply_defaults()
    return bound.args


def _require_cpu(tensors: Iterable[torch.Tensor], owner: str) -> None:
    for tensor in tensors:
        if tensor.device.type != "cpu":
            raise UsageError(f"{owner} is on {tensor.device}, and only the CPU's kernels can be checked")


def _kind(value: Any) -> str:
    return "None" if value is None else f"a {type(value).__name__}"
