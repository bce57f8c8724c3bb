"""PT2E flows: ``torch.export``, then torchao's passes with any quantizer, X86Inductor by default.

torchao takes seconds to import, so only the functions import it. None of this depends on the quantized
engine: reference models compute in float, and lowered ones call oneDNN directly.
"""

import copy
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx, nn

from qtest.graph import assertions
from qtest.graph.stages import Inputs, Stages, calibrate, fresh


def export(model: nn.Module, inputs: Inputs) -> fx.GraphModule:
    """A copy of the model as a graph of ATen operators."""
    exported: fx.GraphModule = torch.export.export(copy.deepcopy(model), fresh(inputs)).module()
    return exported


def config(*, training: bool = False, dynamic: bool = False) -> Any:
    """The quantizer's default with the two changes of `qtest.graph.qconfigs`: min/max, and 7 bits."""
    from torchao.quantization import pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    default = x86.get_default_x86_inductor_quantization_config(training, dynamic, reduce_range=True)
    if dynamic:
        return default
    observer = pt2e.FakeQuantize.with_args(observer=pt2e.MinMaxObserver) if training else pt2e.MinMaxObserver
    activation = dataclasses.replace(default.input_activation, observer_or_fake_quant_ctr=observer)
    return dataclasses.replace(default, input_activation=activation, output_activation=activation)


def x86_quantizer(**options: bool) -> Any:
    """Quantizes all that it can with `config(**options)`."""
    from torchao.quantization.pt2e.quantizer.x86_inductor_quantizer import X86InductorQuantizer

    return X86InductorQuantizer().set_global(config(**options))


def static(model: nn.Module, batches: Sequence[Inputs], quantizer: Any = None, lower: bool = False) -> Stages:
    """Post-training quantization. Lowering is slow, so without `lower` the reference stands in for it."""
    from torchao.quantization.pt2e.quantize_pt2e import prepare_pt2e

    prepared = prepare_pt2e(export(model, batches[0]), quantizer or x86_quantizer())
    calibrate(prepared, batches)
    return _convert(model, batches[0], prepared, lower)


def prepare_qat(model: nn.Module, inputs: Inputs, quantizer: Any = None) -> fx.GraphModule:
    """A copy of the model that is ready for training."""
    from torchao.quantization.pt2e.quantize_pt2e import prepare_qat_pt2e

    exported = export(copy.deepcopy(model).train(), inputs)
    prepared: fx.GraphModule = prepare_qat_pt2e(exported, quantizer or x86_quantizer(training=True))
    return prepared


def qat(model: nn.Module, batches: Sequence[Inputs], lower: bool = False, quantizer: Any = None) -> Stages:
    """The passes of quantization-aware training, with no training, so that `model` stays the truth."""
    from torchao.quantization import pt2e

    prepared = pt2e.move_exported_model_to_eval(prepare_qat(model, batches[0], quantizer))
    calibrate(prepared, batches)
    stages = _convert(model, batches[0], prepared, lower)
    stages.prepared.apply(pt2e.disable_fake_quant)
    return stages


def operators(model: fx.GraphModule) -> list[str]:
    """The operators that a graph calls, in order and without their namespaces and overloads."""
    targets = (node.target for node in model.graph.nodes if node.op == "call_function")
    return [call.__name__.partition(".")[0] for call in targets]


def calls(model: Any, *names: str) -> list[fx.Node]:
    """The nodes that call one of the named operators."""
    nodes = [node for node in model.graph.nodes if node.op == "call_function"]
    return [node for node, name in zip(nodes, operators(model), strict=True) if name in names]


def assert_rounds_as_observed(stages: Stages) -> None:
    """The converted model is the prepared one with each observer's output rounded to that observer's grid."""
    __tracebackhide__ = True
    rounding = copy.deepcopy(stages.prepared)
    for module in rounding.children():
        if hasattr(module, "calculate_qparams"):
            module.forward = functools.partial(_rounded, module)
    problem = "convert does not round as the observers say"
    assertions.assert_agree(rounding, stages.reference, stages.inputs, assertions.FLOAT_NOISE_DB, problem)


def _rounded(observer: Any, x: torch.Tensor) -> Any:
    """With the kernels of a converted graph, so that a value on a boundary goes the same way in both."""
    kernels = torch.ops.quantized_decomposed
    if observer.dtype.is_floating_point:
        return x.to(observer.dtype).to(x.dtype)
    observer = getattr(observer, "activation_post_process", observer)
    dtype = {torch.quint8: torch.uint8, torch.qint8: torch.int8}.get(observer.dtype, observer.dtype)
    limits = (observer.quant_min, observer.quant_max, dtype)
    if observer.is_dynamic:
        grid = kernels.choose_qparams.tensor(x, *limits[:2], float(observer.eps or 2.0**-23), dtype)
    elif hasattr(observer, "ch_axis"):
        by_channel = (*observer.calculate_qparams(), observer.ch_axis, *limits)
        return kernels.dequantize_per_channel(kernels.quantize_per_channel(x, *by_channel), *by_channel)
    else:
        grid = [each.item() for each in observer.calculate_qparams()]
    return kernels.dequantize_per_tensor(kernels.quantize_per_tensor(x, *grid, *limits), *grid, *limits)


def _convert(model: nn.Module, inputs: Inputs, prepared: fx.GraphModule, lower: bool) -> Stages:
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e

    observed = copy.deepcopy(prepared)  # A copy runs, but its annotations no longer point at its nodes.
    lowered = reference = convert_pt2e(prepared)
    if lower:
        from torchao.quantization.pt2e.lowering import lower_pt2e_quantized_to_x86

        with torch.no_grad():
            lowered = lower_pt2e_quantized_to_x86(reference, inputs)
    return Stages(inputs, model, observed, reference, lowered)
