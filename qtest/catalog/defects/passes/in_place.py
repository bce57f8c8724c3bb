"""Known defects of models that change a tensor in place and read it later by its old name."""

from typing import Any

import torch
from torch import fx, nn

from qtest.catalog.defects.passes.checks import assert_right, pointwise, prepared_by_fx
from qtest.defects import defect
from qtest.graph import nodes
from qtest.graph.cases import Net
from qtest.graph.predictions import AtNodes, Predicted, only_reference_as


def _changed_inputs(reader: fx.Node) -> dict[fx.Node, fx.Node]:
    """The inputs whose memory has changed since they were computed, each with its latest change.

    A change whose result is unused is another defect's matter.
    """
    changes = [
        node for node in reader.graph.nodes if node < reader and node.users and nodes.is_in_place(node)
    ]
    return {
        source: change
        for source in reader.all_input_nodes
        for change in changes
        if source < change and nodes.share_memory(source, change)
    }


def _is_changed_through_alias(reader: fx.Node) -> bool:
    return any(nodes.operand(change) is not source for source, change in _changed_inputs(reader).items())


def _read_old_values(reader: fx.Node) -> None:
    for source in _changed_inputs(reader):
        with reader.graph.inserting_after(source):
            reader.replace_input_with(source, reader.graph.call_method("clone", (source,)))


def _read_results(reader: fx.Node) -> None:
    for source, change in _changed_inputs(reader).items():
        if source.meta["strides"] == change.meta["strides"] and nodes.shape(source) == nodes.shape(change):
            reader.replace_input_with(source, change)


_READS_OLD_VALUES = Predicted(
    instead="the reference model reads the values from before the change, and the lowered one is right",
    revise=only_reference_as(_read_old_values, unrounded=True),
)


@defect(
    op="FX: convert_to_reference_fx, TorchScript: convert_dynamic_jit with debug=True",
    condition="A tensor is changed in place, and then read by its old name: by a dynamic layer, or in a "
    "static FX model after a change through a view, `nn.Identity` or `nn.Dropout`.",
    symptom=_READS_OLD_VALUES,
    workaround="Read the result of the in-place call.",
    control_is_workaround=True,
    models=(
        AtNodes(
            flows="fx_dynamic script_*dynamic",
            when=lambda node: nodes.calls(node, *nodes.WEIGHTED) and _changed_inputs(node),
            symptom=_READS_OLD_VALUES,
            workaround=_read_results,
        ),
        AtNodes(
            flows="fx_static fx_qat",
            when=_is_changed_through_alias,
            symptom=_READS_OLD_VALUES,
            workaround=_read_results,
        ),
    ),
)
def reference_misses_in_place_change(trigger: bool) -> None:
    """A reference model rounds a copy of a tensor, whose later readers then miss an in-place ReLU."""
    from torch.ao.quantization.quantize_fx import convert_to_reference_fx

    def forward(m: Any, x: Any) -> Any:
        y = m.a(x)
        result = m.same(y).relu_()
        return torch.cat([result, y if trigger else result])

    model = Net(forward, a=pointwise(), same=nn.Identity())
    assert_right(lambda model, x: convert_to_reference_fx(prepared_by_fx(model, x)), model)
