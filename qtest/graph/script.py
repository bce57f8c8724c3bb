"""TorchScript flows, from a scripted or a traced model. Their debug conversion is the reference."""

import copy
from collections.abc import Sequence
from functools import partial

import torch
from torch import fx, nn
from torch.ao import quantization as tq

from qtest.graph import qconfigs
from qtest.graph.stages import Inputs, Stages, calibrate, fresh

_OBSERVERS: dict[str, list[torch.jit.ScriptModule]] = {}


def to_torchscript(model: nn.Module, inputs: Inputs, *, traced: bool) -> torch.jit.ScriptModule:
    """Compile a copy of the model.

    The script compiler cannot read the lambdas of our tables, so FX first writes them out as source.
    Layers and `torch.nn.functional` are still compiled from their own source, branches included.
    """
    if isinstance(model, torch.jit.ScriptModule):
        return model
    model = copy.deepcopy(model)
    compiled: torch.jit.ScriptModule = (
        torch.jit.trace(model, fresh(inputs), check_trace=False)
        if traced
        else torch.jit.script(fx.symbolic_trace(model))
    )
    return compiled.eval()


def compiled_observers(qconfig: tq.QConfig) -> tq.QConfig:
    """The passes would compile the observers for each model, and they only clone them."""
    if repr(qconfig) not in _OBSERVERS:
        _OBSERVERS[repr(qconfig)] = [torch.jit.script(make()) for make in qconfig]
    activation, weight = _OBSERVERS[repr(qconfig)]
    return tq.QConfig(lambda: activation, lambda: weight)


def static(
    model: nn.Module, batches: Sequence[Inputs], qconfig: tq.QConfig | None = None, *, traced: bool = False
) -> Stages:
    """Post-training quantization, with the per-tensor weights that transposed convolutions need."""
    qconfig = qconfig or qconfigs.static(per_channel=False)
    prepared = tq.prepare_jit(
        to_torchscript(model, batches[0], traced=traced), {"": compiled_observers(qconfig)}
    )
    calibrate(prepared, batches)
    lower = partial(tq.convert_jit, prepared)
    return Stages(batches[0], model, prepared, lower(debug=True), lower(), lower)


def dynamic(
    model: nn.Module,
    batches: Sequence[Inputs],
    qconfig: tq.QConfig = tq.default_dynamic_qconfig,
    *,
    traced: bool = False,
) -> Stages:
    """Quantized weights, and activations quantized anew at each call."""
    prepared = tq.prepare_dynamic_jit(
        to_torchscript(model, batches[0], traced=traced), {"": compiled_observers(qconfig)}
    )
    lower = partial(tq.convert_dynamic_jit, prepared)
    return Stages(batches[0], model, prepared, lower(debug=True), lower(), lower)


traced = partial(static, traced=True)
traced_dynamic = partial(dynamic, traced=True)
