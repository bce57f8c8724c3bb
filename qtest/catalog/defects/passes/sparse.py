"""Known defects of the block-sparse quantized linear modules."""

from qtest.defects import Raises, defect

_ENGINES = ("fbgemm", "qnnpack")


@defect(
    op="sparse.quantized.Linear.load_state_dict",
    backends=_ENGINES,
    condition="Always: loading removes a key, `op_type`, that saving never wrote.",
    symptom=Raises("KeyError: '.*op_type'"),
    workaround="Add an `op_type` entry with any value.",
    control_is_workaround=True,
)
def sparse_linear_state_dict(trigger: bool) -> None:
    """A sparse quantized Linear cannot load its own state dict."""
    from torch.ao.nn.sparse.quantized import Linear

    layer = Linear(4, 4, 1, 4)
    layer.load_state_dict(layer.state_dict() | ({} if trigger else {"op_type": "sparse"}))


@defect(
    op="sparse.quantized.dynamic.Linear.load_state_dict",
    backends=_ENGINES,
    condition="Always: loading reads the text of `op_type` as a number.",
    symptom=Raises("ValueError: invalid literal for int.*sparse_dynamic"),
    workaround="Save the module with TorchScript, or load its `_packed_params` alone.",
    control_is_workaround=True,
)
def sparse_dynamic_linear_state_dict(trigger: bool) -> None:
    """A sparse dynamic Linear cannot load its own state dict."""
    from torch.ao.nn.sparse.quantized.dynamic import Linear

    layer = Linear(4, 4, 1, 4)
    part = layer if trigger else layer._packed_params
    part.load_state_dict(part.state_dict())
