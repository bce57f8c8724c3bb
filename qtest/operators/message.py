"""The text of a failed operator test."""

import tempfile
import textwrap
from collections.abc import Sequence
from contextlib import nullcontext

import torch

from qtest.generation.backends import Backend
from qtest.operators.faults import Fault
from qtest.operators.program import script
from qtest.operators.record import Operator

LISTED_FAULTS = 12
LONGEST_INLINE_SCRIPT = 12_000


def failure_message(operator: Operator, backend: Backend, faults: Sequence[Fault]) -> str:
    """Leads with the first failed sample, lists the others and ends with a script for the smallest."""
    first, *others = faults
    lines = [f"{operator.name} on {backend.name}, {_summary(first)}"]
    if others:
        lines.append(f"{len(others)} more samples fail:")
        lines += [f"  {textwrap.shorten(_summary(fault), 240)}" for fault in others[:LISTED_FAULTS]]
    smallest = min(faults, key=lambda fault: sum(tensor.values.size for tensor in fault.case.tensors()))
    engine = backend.engine or torch.backends.quantized.engine
    text = script(operator, smallest.case, engine, smallest.assertion, backend.device)
    if backend.context is not nullcontext:
        lack = f"The script lacks the `context` of the backend {backend.name}: enter that around it."
        lines.append(lack)
        text = f"# {lack}\n{text}"
    if len(text) > LONGEST_INLINE_SCRIPT:
        with tempfile.NamedTemporaryFile("w", prefix="qtest-", suffix=".py", delete=False) as file:
            file.write(text)
        return "\n".join([*lines, f"To reproduce sample [{smallest.case.name}], run: python {file.name}"])
    return "\n".join([*lines, f"To reproduce sample [{smallest.case.name}], run this script:", "", text])


def _summary(fault: Fault) -> str:
    headline = str(fault.failure).partition("\n")[0]
    return f"sample [{fault.case.name}]: {headline}"
