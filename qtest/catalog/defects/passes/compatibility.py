"""Known defects in what torch documents, saves and exports."""

import io
import pickle
import re
from importlib import import_module

import torch
from torch import nn

from qtest.defects import ENGINES, Raises, Wrong, defect


@defect(
    op="docstrings",
    backends=ENGINES,
    condition="The example is about fusion, a static LSTM, a ConvTranspose or `compare_model_outputs`.",
    symptom=(
        Raises("TypeError: .*fuse_.* missing 1 required positional argument"),
        Raises("TypeError: .* unexpected keyword argument '(output_size|prepare_custom_module_class)'"),
        Raises("AttributeError: .* has no attribute '(Linear.*|weight_ih|dequantize)'"),
        Raises("ImportError: cannot import name 'fuse_fx'"),
        Wrong("Incorrect types for input modules"),
    ),
    workaround="Go by the signature, not by the example.",
)
def stale_docstring_examples(trigger: bool) -> None:
    """Some examples in torch's quantization docstrings use names and arguments that no longer exist."""
    from torch.ao.quantization.fuser_method_mappings import fuse_conv_bn

    (call,) = re.findall(r"fuse_conv_bn\(.*\)", fuse_conv_bn.__doc__ or "")
    names = {"fuse_conv_bn": fuse_conv_bn, "m1": nn.Conv2d(1, 1, 1), "b1": nn.BatchNorm2d(1)}
    eval(call if trigger else "fuse_conv_bn(True, m1, b1)", names)


def _converted_by_fx(layer: nn.Module) -> nn.Module:
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    mapping = get_default_qconfig_mapping(torch.backends.quantized.engine)
    prepared = quantize_fx.prepare_fx(nn.Sequential(layer).eval(), mapping, (torch.ones(1, 1, 1),))
    converted: nn.Module = quantize_fx.convert_fx(prepared)
    return converted


@defect(
    op="FX: torch.load",
    backends=ENGINES,
    condition="A model from `convert_fx` that holds a quantized convolution module is pickled.",
    symptom=Raises("AttributeError: 'Conv.*' object has no attribute '_modules'"),
    workaround="Save the state dict, or script the model.",
)
def fx_conv_pickle(trigger: bool) -> None:
    """A lowered FX model with a convolution saves with torch.save, but cannot be loaded."""
    pickle.loads(pickle.dumps(_converted_by_fx(nn.Conv1d(1, 1, 1) if trigger else nn.Linear(1, 1))))


@defect(
    op="FX: torch.package",
    backends=ENGINES,
    condition="The model comes from `convert_fx`.",
    symptom=Raises("AttributeError: '_CodeOnlyModule' object has no attribute '_modules'"),
    workaround="Package the reference model, or script the lowered one.",
)
def fx_lowered_package(trigger: bool) -> None:
    """A lowered FX model goes into a torch.package, but cannot be loaded from it."""
    from torch.package.package_exporter import PackageExporter
    from torch.package.package_importer import PackageImporter

    layer, file = nn.Linear(1, 1), io.BytesIO()
    with PackageExporter(file) as exporter:
        exporter.extern("**")
        exporter.save_pickle("a", "b", _converted_by_fx(layer) if trigger else torch.fx.symbolic_trace(layer))
    PackageImporter(io.BytesIO(file.getvalue())).load_pickle("a", "b")


@defect(
    op="eager: torch.jit.script",
    backends=ENGINES,
    condition="A BatchNorm2d that was not folded is quantized in eager mode, and then scripted.",
    symptom=Raises("Cannot input a tensor of dimension other than 0 as a scalar"),
    workaround="Squeeze the module's `scale` and `zero_point` before scripting it.",
)
def scripted_batch_norm_qparams(trigger: bool) -> None:
    """A converted batch norm keeps its scale as a vector, which TorchScript refuses when it runs."""
    from torch.ao import quantization as tq

    model = tq.QuantWrapper(nn.BatchNorm2d(1)).eval()
    tq.propagate_qconfig_(model, {"": tq.default_qconfig})
    converted = tq.convert(tq.prepare(model))
    if not trigger:
        converted.module.scale.squeeze_()
        converted.module.zero_point.squeeze_()
    torch.jit.script(converted)(torch.ones(1, 1, 1, 1))


@defect(
    op="quantized_decomposed::choose_qparams_per_token",
    backends=ENGINES,
    condition="The operator is exported or compiled.",
    symptom=Wrong("the dtypes differ"),
    workaround="Cast both results before using them.",
)
def per_token_meta_dtypes(trigger: bool) -> None:
    """The meta kernel promises a double scale and an integer zero point, where the real one gives floats."""
    import_module("torch.ao.quantization.fx._decomposed")
    choose = getattr(
        torch.ops.quantized_decomposed, "choose_qparams_per_token" + ("" if trigger else "_asymmetric")
    )
    real, traced = (choose(torch.ones(1, 2, device=device), torch.int8) for device in ("cpu", "meta"))
    assert [x.dtype for x in real] == [x.dtype for x in traced], "the dtypes differ"
