"""Reading the graphs that PT2E makes."""

import copy

from torch import nn

from qtest.catalog.models import MODELS
from qtest.graph import pt2e

CASES = {case.name: case for case in MODELS}
_SHORT = {"quantize_per_tensor": "Q", "dequantize_per_tensor": "D", "dequantize_per_channel": "W"}


def outline(model):
    """The operators in order, with Q and D for activations, and W for the dequantizing of a weight."""
    return " ".join(_SHORT.get(name, name) for name in pt2e.operators(model))


def annotating(annotate):
    """A quantizer that calls ``annotate(node, specs)`` on each operator, with torchao's spec classes."""
    from torchao.quantization.pt2e import quantizer as specs

    class Annotating(specs.Quantizer):
        def annotate(self, model):
            for node in model.graph.nodes:
                if node.op == "call_function" and (found := annotate(node, specs)):
                    annotation = specs.QuantizationAnnotation(*found, _annotated=True)
                    node.meta["quantization_annotation"] = annotation

        def validate(self, model): ...

    return Annotating()


def quantizer_named(name, **options):
    """One of the quantizers that torchao ships, with its default config."""
    from torchao.quantization.pt2e.quantizer import arm_inductor_quantizer as arm
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86
    from torchao.quantization.pt2e.quantizer import xpu_inductor_quantizer as xpu
    from torchao.testing.pt2e import _xnnpack_quantizer as xnnpack

    kind, config = {
        "x86": (x86.X86InductorQuantizer, x86.get_default_x86_inductor_quantization_config),
        "arm": (arm.ArmInductorQuantizer, arm.get_default_arm_inductor_quantization_config),
        "xpu": (xpu.XPUInductorQuantizer, xpu.get_default_xpu_inductor_quantization_config),
        "xnnpack": (xnnpack.XNNPACKQuantizer, xnnpack.get_symmetric_quantization_config),
    }[name]
    config.cache_clear()
    return kind().set_global(config(**options))


def grids(model):
    """The scale and zero point of each quantized activation."""
    return [node.args[1:3] for node in pt2e.calls(model, "quantize_per_tensor")]


def with_default_eps(model):
    """A copy whose batch norms have the eps that QAT and a switch of modes give them anyway."""
    result = copy.deepcopy(model)
    for module in result.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.eps = 1e-5
    return result
