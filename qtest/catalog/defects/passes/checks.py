"""What the replays of the flows' defects share.

The records must stay readable on a torch that has dropped a flow, so only a replay imports one.
"""

from typing import Any

from torch import nn

from qtest.graph import assertions
from qtest.graph.cases import SHAPES, narrowing_batches, unsettle
from qtest.graph.flows import flow
from qtest.graph.stages import Stages


def through(flow_name: str, model: nn.Module, shape: tuple[int, ...] = SHAPES[2], **options: Any) -> Stages:
    """The stages of a model that takes four channels."""
    return flow(flow_name)(unsettle(model).eval(), narrowing_batches(*shape), **options)


def assert_right(
    flow_name: str, model: nn.Module, shape: tuple[int, ...] = SHAPES[2], **options: Any
) -> None:
    """The flow keeps the float result while it prepares the model, and stays near it afterwards."""
    stages = through(flow_name, model, shape, **options)
    assertions.assert_preserves_float(stages.original, stages.prepared, stages.inputs)
    assertions.assert_close_to_float(stages, 20)


def pointwise() -> nn.Conv2d:
    return nn.Conv2d(4, 4, 1)
