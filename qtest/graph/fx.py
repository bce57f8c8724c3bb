"""FX graph mode flows."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from torch import fx, nn
from torch.ao import quantization as tq
from torch.ao.quantization import quantize_fx
from torch.ao.quantization.backend_config import get_native_backend_config
from torch.ao.quantization.fx.utils import assert_and_get_unique_device

from qtest.graph import qconfigs
from qtest.graph.stages import Inputs, Stages, calibrate


def static(
    model: nn.Module, batches: Sequence[Inputs], mapping: tq.QConfigMapping | None = None, **options: Any
) -> Stages:
    """Post-training quantization. `options` are keyword arguments of `prepare_fx` and `convert_fx`."""
    return _convert(model, batches[0], _calibrated(model, batches, mapping, options), options)


def reference_only(
    model: nn.Module, batches: Sequence[Inputs], mapping: tq.QConfigMapping | None, backend_config: Any
) -> Stages:
    """Post-training quantization for a backend that does its own lowering. The reference stands in for it."""
    prepared = _calibrated(model, batches, mapping, {"backend_config": backend_config})
    reference = quantize_fx.convert_to_reference_fx(copy.deepcopy(prepared), backend_config=backend_config)
    return Stages(batches[0], model, prepared, reference, reference)


def qat(
    model: nn.Module, batches: Sequence[Inputs], mapping: tq.QConfigMapping | None = None, **options: Any
) -> Stages:
    """The passes of quantization-aware training, with no training, so that `model` stays the truth."""
    prepared = quantize_fx.prepare_qat_fx(
        copy.deepcopy(model).train(), mapping or qconfigs.qat_mapping(), batches[0], **_for_prepare(options)
    )
    calibrate(prepared.eval(), batches)
    stages = _convert(model, batches[0], prepared, options)
    return replace(stages, prepared=copy.deepcopy(prepared).apply(tq.disable_fake_quant))


def dynamic(
    model: nn.Module, batches: Sequence[Inputs], qconfig: tq.QConfig = tq.default_dynamic_qconfig
) -> Stages:
    """Quantized weights, and activations quantized anew at each call."""
    return static(model, batches[:1], tq.QConfigMapping().set_global(qconfig))


def weight_only(model: nn.Module, batches: Sequence[Inputs]) -> Stages:
    """Quantized embedding tables, with everything else in float."""
    return dynamic(model, batches, tq.float_qparams_weight_only_qconfig)


native_backend = cache(get_native_backend_config)
"""What torch uses by default. It would build this anew four times in each flow."""


def _calibrated(
    model: nn.Module, batches: Sequence[Inputs], mapping: tq.QConfigMapping | None, options: dict[str, Any]
) -> fx.GraphModule:
    prepared: fx.GraphModule = quantize_fx.prepare_fx(
        copy.deepcopy(model), mapping or qconfigs.static_mapping(), batches[0], **_for_prepare(options)
    )
    calibrate(prepared, batches)
    return prepared


def _for_prepare(options: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if name != "convert_custom_config"}
    return {"backend_config": native_backend(), **given}


def _convert(model: nn.Module, inputs: Inputs, prepared: fx.GraphModule, options: dict[str, Any]) -> Stages:
    shared = {
        "convert_custom_config": options.get("convert_custom_config"),
        "backend_config": options.get("backend_config", native_backend()),
    }

    def lower() -> nn.Module:
        lowered: nn.Module = quantize_fx.convert_fx(copy.deepcopy(prepared), **shared)
        assert_and_get_unique_device.cache_clear()  # It would keep every model alive, and slow later tests.
        return lowered

    reference = quantize_fx.convert_to_reference_fx(copy.deepcopy(prepared), **shared)
    return Stages(inputs, model, prepared, reference, lower(), lower)
