"""What a failed assertion shows: the model as text, and the first layer that goes wrong."""

import torch
from torch import nn

from qtest.graph.calls import Batch
from qtest.graph.pairing import pair_layers
from qtest.graph.pairs import sqnr
from qtest.graph.stages import Inputs
from qtest.graph.tape import record

__all__ = ["describe", "first_divergence", "sqnr"]


def describe(model: nn.Module) -> str:
    """The graph of a model, or its module tree if it has no graph."""
    if isinstance(model, torch.jit.ScriptModule):
        return str(model.inlined_graph)
    return str(model).partition("# To see more debug info")[0].strip()


def first_divergence(expected: nn.Module, actual: nn.Module, inputs: Inputs, floor: float) -> str | None:
    """Name the first layer that computes another function in `actual`, as `expected` calls it.

    If rounding accounts for them all, it is the first one that is not within `floor` dB of its partner.
    """
    pairing = pair_layers(record(expected, Batch(inputs)), record(actual, Batch(inputs)))
    coarse = (pair for pair in pairing.pairs if not pair.layer.is_opaque and pair.sqnr < floor)
    first = pairing.differing[0] if pairing.differing else next(coarse, None)
    return f"{first.name} ({first.sqnr:.1f} dB)" if first else None
