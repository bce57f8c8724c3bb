"""Eager mode flows.

Eager mode has no reference model that runs as it is, so one is simulated here from the observers.
"""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.ao import quantization as tq

from qtest.graph import qconfigs
from qtest.graph.calls import Call
from qtest.graph.eager_form import fusable_groups, with_functionals
from qtest.graph.interception import intercepting
from qtest.graph.rounding import SLACK
from qtest.graph.stages import Inputs, Stages, calibrate

_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, *_TRANSPOSED, nn.RNNBase, nn.RNNCellBase)
_FLOAT_IN_TRAINING = (nn.Conv1d, *_TRANSPOSED)
"""Unless fused with a batch norm, these get no fake quantize for their weights."""
_TABLES = (nn.Embedding, nn.EmbeddingBag)
_WEIGHT_OBSERVERS = {nn.PReLU: tq.MinMaxObserver, **dict.fromkeys(_TRANSPOSED, tq.default_weight_observer)}
"""For the modules that cannot take per-channel weights."""


def static(model: nn.Module, batches: Sequence[Inputs], qconfig: tq.QConfig | None = None) -> Stages:
    """Post-training quantization: fuse, prepare, calibrate, convert."""
    fused = _fused(with_functionals(model).eval(), tq.fuse_modules)
    prepared = tq.prepare(_wrapped(fused, qconfig or qconfigs.static()), inplace=True)
    calibrate(prepared, batches)
    reference = _round_activations(_round_weights(copy.deepcopy(prepared), _WEIGHTED))
    lower = partial(tq.convert, prepared)
    return Stages(batches[0], model, prepared, reference, lower(), lower)


def qat(model: nn.Module, batches: Sequence[Inputs], qconfig: tq.QConfig | None = None) -> Stages:
    """The passes of quantization-aware training, as in `fx.qat`. Fake quantize makes the reference."""
    fused = _fused(with_functionals(model).train(), tq.fuse_modules_qat)
    prepared = tq.prepare_qat(_wrapped(fused, qconfig or qconfigs.qat()), inplace=True).eval()
    calibrate(prepared, batches)
    unrounded = copy.deepcopy(prepared).apply(tq.disable_fake_quant)
    reference = _round_weights(copy.deepcopy(prepared).apply(tq.disable_observer), _FLOAT_IN_TRAINING)
    lower, weights = partial(tq.convert, prepared), []

    def note_weights(call: Call) -> Any:
        if call.operator.endswith("_prepack"):
            weights.append(call.args[0].dequantize())
        return call.run()

    with intercepting(note_weights):
        lowered = lower()
    for layer in reference.modules():
        if isinstance(layer, tq.FakeQuantize) and layer.dtype == torch.quint8:
            layer.activation_post_process.quant_max = 255  # A kernel uses all 8 bits, whatever was observed.
        if hasattr(layer, "weight_fake_quant"):
            layer.get_submodule("weight_fake_quant").register_forward_hook(partial(_settle_ties, weights))
    return Stages(batches[0], model, unrounded, reference, lowered, lower)


def _settle_ties(converted: list[torch.Tensor], fake_quantize: Any, inputs: Inputs, rounded: Any) -> Any:
    """Training and conversion fold a batch norm in different orders, so they can break a tie differently.

    The largest symmetric weight is always a tie, and one step of it can be several steps of the output.
    """
    (exact,) = inputs
    half_step = fake_quantize.scale.view(-1, *[1] * (exact.dim() - 1)) * (0.5 + SLACK)
    alike = (
        each for each in converted if each.shape == exact.shape and ((each - exact).abs() <= half_step).all()
    )
    return next(alike, rounded)


def dynamic(
    model: nn.Module, batches: Sequence[Inputs], qconfig: tq.QConfig = tq.default_dynamic_qconfig
) -> Stages:
    """Quantized weights, and activations quantized anew at each call. The reference rounds weights only."""
    return _weights_only(model, batches[0], qconfig, (nn.Linear, nn.RNNBase, nn.RNNCellBase))


def weight_only(model: nn.Module, batches: Sequence[Inputs]) -> Stages:
    """Quantized embedding tables, with everything else in float."""
    return _weights_only(model, batches[0], tq.float_qparams_weight_only_qconfig, _TABLES)


def _weights_only(
    model: nn.Module, inputs: Inputs, qconfig: tq.QConfig, kinds: tuple[type[nn.Module], ...]
) -> Stages:
    chosen = {name: qconfig for name, module in model.named_modules() if isinstance(module, kinds)}
    prepared = copy.deepcopy(model)
    tq.propagate_qconfig_(prepared, chosen)
    reference = _round_weights(copy.deepcopy(prepared), kinds)
    lower = partial(tq.quantize_dynamic, model, chosen)
    return Stages(inputs, model, prepared, reference, lower(), lower)


def _fused(traced: torch.fx.GraphModule, fuse: Any) -> nn.Module:
    for group in fusable_groups(traced):
        fuse(traced, group, inplace=True)
    return traced


def _wrapped(model: nn.Module, qconfig: tq.QConfig) -> nn.Module:
    wrapper: Any = tq.QuantWrapper(model)
    wrapper.qconfig = qconfig
    for module in wrapper.module.modules():
        if type(module) in _WEIGHT_OBSERVERS:
            module.qconfig = qconfig._replace(weight=_WEIGHT_OBSERVERS[type(module)])
    return wrapper  # type: ignore[no-any-return]


class _Rounding(nn.Module):
    """Rounds to the grid that an observer has chosen."""

    def __init__(self, observer: Any) -> None:
        super().__init__()
        self.scale, self.zero_point = observer.calculate_qparams()
        limits = torch.iinfo(observer.dtype)
        self.low, self.high = limits.min, limits.max

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.scale.numel() == 1 and not self.zero_point.is_floating_point():
            return torch.fake_quantize_per_tensor_affine(
                x, float(self.scale), int(self.zero_point), self.low, self.high
            )
        along_first_axis = (-1,) + (1,) * (x.dim() - 1)
        scale, zero_point = self.scale.view(along_first_axis), self.zero_point.view(along_first_axis)
        # The largest symmetric weight is a tie, which only the reciprocal settles as the kernels do.
        integers = (x * (1 / scale) + zero_point).round().clamp(self.low, self.high)
        rounded: torch.Tensor = (integers - zero_point) * scale
        return rounded


def _round_activations(prepared: nn.Module) -> nn.Module:
    for module in list(prepared.modules()):
        if isinstance(observer := getattr(module, "activation_post_process", None), tq.ObserverBase):
            module.activation_post_process = _Rounding(observer)
    return prepared


def _round_weights(prepared: Any, kinds: tuple[type[nn.Module], ...]) -> nn.Module:
    layers: list[Any] = [module for module in prepared.modules() if isinstance(module, kinds)]
    for layer in (layer for layer in layers if not hasattr(layer, "weight_fake_quant")):
        for name, weight in layer.named_parameters():
            if name.startswith("weight"):
                weight.data = _rounded(weight.data, layer.qconfig.weight())
    return prepared  # type: ignore[no-any-return]


def _rounded(weight: torch.Tensor, observer: Any) -> torch.Tensor:
    if observer.dtype == torch.float16:
        return weight.half().float()
    observer(weight)
    return _Rounding(observer).forward(weight)
