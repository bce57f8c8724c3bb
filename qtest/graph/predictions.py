"""How a known defect shows in a model: where, what torch computes instead, and how to get around it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

import torch
from torch import fx

from qtest.defects import InModels, Wrong
from qtest.graph.assertions import FAR_FROM_FLOAT, assert_agree
from qtest.graph.calls import Call, Execute
from qtest.graph.cases import ANY_KERNELS
from qtest.graph.diagnosis import sqnr
from qtest.graph.interception import Intercepted, operator_of
from qtest.graph.nodes import Edit, Trigger, edited, owner
from qtest.graph.rounding import SLACK, Unrounded
from qtest.graph.stages import tensors

if TYPE_CHECKING:  # The records stay readable on a torch that has dropped its flows.
    from qtest.graph.expectation import Expectation

Revision = Callable[["Expectation", list[fx.Node]], "Expectation"]
"""From what a case expects and the nodes that trigger a defect, to what holds in spite of it."""

_DYNAMIC_AGREEMENT_DB = 40
"""A dynamic kernel may round a few of its inputs the other way."""

_USUAL_DB = 20

FAR_OFF = "^far from the (float|reference) model"


@dataclass(frozen=True, kw_only=True)
class Predicted(Wrong):
    """Any assertion of the crossing may fail, provided that all of them hold once they are revised."""

    pattern: str = f"{FAR_OFF}|^(the float result changed|wrong kernels|reduce_range is broken)"
    revise: Revision


@dataclass(frozen=True, kw_only=True)
class AtNodes(InModels):
    """A defect at each node of the traced float model that meets `when`.

    `flows` are shell patterns apart by spaces. `workaround` edits such a node so that the defect is gone.
    """

    flows: str = "*"
    workaround: Edit | None = None

    def applies_to(self, flow: str) -> bool:
        return any(fnmatchcase(flow, pattern) for pattern in self.flows.split())

    def nodes(self, traced: fx.GraphModule) -> list[fx.Node]:
        return [node for node in traced.graph.nodes if self.when(node)]


def edited_at(nodes: list[fx.Node], edit: Edit) -> fx.GraphModule:
    """A copy of the nodes' model, with the edit made at each of them."""
    names = {node.name for node in nodes}
    return edited(owner(nodes[0]), lambda node: node.name in names, edit)


def built_as(edit: Edit) -> Revision:
    """From the first pass on, the flow works on the float model with this edit."""

    def revise(expected: "Expectation", nodes: list[fx.Node]) -> "Expectation":
        return replace(expected, stages=replace(expected.stages, original=edited_at(nodes, edit)))

    return revise


def converted_as(edit: Edit) -> Revision:
    """The reference model computes the float model with this edit."""
    return lambda expected, nodes: replace(expected, reference_computes=edited_at(nodes, edit))


def only_reference_as(edit: Edit, *, unrounded: bool = False) -> Revision:
    """The reference model is near the float model with this edit, and the lowered one near the original."""

    def revise(expected: "Expectation", nodes: list[fx.Node]) -> "Expectation":
        stages, floor = expected.stages, expected.sqnr or _USUAL_DB
        reference = Unrounded(stages.reference) if unrounded else stages.reference
        assert_agree(edited_at(nodes, edit), reference, stages.inputs, floor, FAR_FROM_FLOAT)
        return replace(expected, stages=replace(stages, reference=stages.lowered), sqnr=floor)

    return revise


def clipped_as(edit: Edit) -> Revision:
    """The grids clip so that the result is that of the float model with this edit."""
    return lambda expected, nodes: replace(expected, lowered_resembles=edited_at(nodes, edit))


def lowered_as(when: Trigger, edit: Edit) -> Revision:
    """The lowered model follows the FX reference model with this edit."""

    def revise(expected: "Expectation", _: list[fx.Node]) -> "Expectation":
        reference: Any = expected.stages.reference
        return replace(expected, lowered_follows=edited(reference, when, edit))

    return revise


def lowered_with(operator: str, compute: Execute) -> Revision:
    """The lowered model follows a reference model that computes one of its operators in this way."""

    def handle(call: Call) -> Any:
        return compute(call) if operator_of(call) == operator else call.run()

    return lambda expected, _: replace(
        expected, lowered_follows=Intercepted(expected.stages.reference, handle)
    )


def faulty_kernel(operators: str, right: Execute, wrong: Execute) -> Revision:
    """Each call of these operators gives the `right` values or the `wrong` ones, to one step.

    The model then goes on with the right ones, so every other assertion holds as it is. Both give floats,
    which are rounded as the kernel's result is, or a quantized tensor.
    """

    def mend(call: Call) -> Any:
        if not any(fnmatchcase(operator_of(call), pattern) for pattern in operators.split()):
            return call.run()
        if not ("quantized::" in operator_of(call) or any(x.is_quantized for x in tensors(call.args))):
            return call.run()
        exact, predicted = right(call), wrong(call)
        actual = call.run()
        if not (_agree(actual, exact) or _agree(actual, predicted)):
            raise AssertionError(f"{operator_of(call)} gives neither the right values nor the predicted ones")
        mended = rounded_like(actual, exact) if actual.is_quantized and not exact.is_quantized else exact
        return actual.copy_(mended) if operator_of(call).endswith("_") else mended

    return lambda expected, _: replace(expected, mends=(*expected.mends, mend))


def with_other_kernels(expected: "Expectation", _: list[fx.Node]) -> "Expectation":
    """Fusion may go another way, as long as every layer with weights is quantized."""
    return replace(expected, kernels=expected.kernels and ANY_KERNELS)


def together(*revisions: Revision) -> Revision:
    def revise(expected: "Expectation", nodes: list[fx.Node]) -> "Expectation":
        for revision in revisions:
            expected = revision(expected, nodes)
        return expected

    return revise


def rounded_like(quantized: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    return torch.quantize_per_tensor(values, quantized.q_scale(), quantized.q_zero_point(), quantized.dtype)


def _agree(actual: torch.Tensor, values: torch.Tensor) -> bool:
    if actual.shape != values.shape:
        return False
    if not actual.is_quantized:
        return sqnr(values, actual) > _DYNAMIC_AGREEMENT_DB
    nearest = values if values.is_quantized else rounded_like(actual, values)
    return float((actual.dequantize() - nearest.dequantize()).abs().max()) <= (1 + SLACK) * actual.q_scale()
