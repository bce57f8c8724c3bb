"""What a failed assertion shows: the model as text, and the first layer that goes wrong."""

import math
from typing import Any

import torch
from torch import fx, nn

from qtest.graph.stages import Inputs, fresh, run, tensors

Layer = tuple[str, torch.Tensor]


def sqnr(expected: torch.Tensor, actual: torch.Tensor) -> float:
    """Signal over noise in dB: infinite for equal tensors, and minus infinity if either holds a NaN."""
    signal = expected.double().square().sum().item()
    noise = (expected.double() - actual.double()).square().sum().item()
    if noise == 0:
        return math.inf
    return 10 * math.log10(signal / noise) if signal > 0 and math.isfinite(noise) else -math.inf


def describe(model: nn.Module) -> str:
    """The graph of a model, or its module tree if it has no graph."""
    if isinstance(model, torch.jit.ScriptModule):
        return str(model.inlined_graph)
    return str(model).partition("# To see more debug info")[0].strip()


def first_divergence(expected: nn.Module, actual: nn.Module, inputs: Inputs, floor: float) -> str | None:
    """Name the first layer of `actual` whose output is not within `floor` dB of any in `expected`.

    Layers are paired by value, because passes rename, merge and insert them. TorchScript hides its
    layers, so it gives None.
    """
    if isinstance(expected, torch.jit.ScriptModule) or isinstance(actual, torch.jit.ScriptModule):
        return None
    known = [*tensors(inputs), *(value for _, value in _layer_outputs(expected, inputs))]
    for name, value in _layer_outputs(actual, inputs):
        best = max((sqnr(other, value) for other in known if other.shape == value.shape), default=math.inf)
        if best < floor:
            return f"{name} ({best:.1f} dB)"
    return None


def _layer_outputs(model: nn.Module, inputs: Inputs) -> list[Layer]:
    layers: list[Layer] = []
    if isinstance(model, fx.GraphModule):
        with torch.no_grad():
            _NodeRecorder(model, layers).run(*fresh(inputs))
        return layers
    hooks = [
        module.register_forward_hook(lambda _, __, output, name=name: _keep(layers, name or "output", output))
        for name, module in model.named_modules()
        if not name.endswith("weight_fake_quant")
    ]
    try:
        run(model, inputs)
    finally:
        for hook in hooks:
            hook.remove()
    return layers


def _keep(layers: list[Layer], name: str, output: Any) -> None:
    layers.extend((name, value.dequantize().clone()) for value in tensors(output) if value.dim() > 0)


class _NodeRecorder(fx.Interpreter):
    def __init__(self, model: fx.GraphModule, layers: list[Layer]) -> None:
        super().__init__(model)
        self.layers = layers

    def run_node(self, n: fx.Node) -> Any:
        output = super().run_node(n)
        if n.op != "get_attr":
            _keep(self.layers, n.name, output)
        return output
