"""Known defects in what torch documents, saves and exports."""

import io
import re

import torch
from torch import nn

from qtest.catalog.defects.passes.checks import prepared_by_fx
from qtest.defects import Raises, Wrong, defect


@defect(
    op="docstrings",
    condition="The example is about fusion, a static LSTM, a ConvTranspose or `compare_model_outputs`.",
    symptom=(
        Raises("TypeError: .*fuse_.* missing 1 required positional argument"),
        Raises("TypeError: .* unexpected keyword argument '(output_size|prepare_custom_module_class)'"),
        Raises("AttributeError: .* has no attribute '(Linear.*|weight_ih|dequantize)'"),
        Raises("ImportError: cannot import name 'fuse_fx'"),
        Raises("AssertionError: Incorrect types for input modules"),
    ),
    workaround="Go by the signature, not by the example.",
    control_is_workaround=True,
)
def stale_docstring_examples(trigger: bool) -> None:
    """Some examples in torch's quantization docstrings use names and arguments that no longer exist."""
    from torch.ao.quantization.fuser_method_mappings import fuse_conv_bn

    (call,) = re.findall(r"fuse_conv_bn\(.*\)", fuse_conv_bn.__doc__ or "")
    names = {"fuse_conv_bn": fuse_conv_bn, "m1": nn.Conv2d(1, 1, 1), "b1": nn.BatchNorm2d(1)}
    eval(call if trigger else "fuse_conv_bn(True, m1, b1)", names)


@defect(
    op="FX: torch.package",
    condition="The model comes from `convert_fx`.",
    symptom=Raises("AttributeError: '_CodeOnlyModule' object has no attribute '_modules'"),
    workaround="Package the reference model, or script the lowered one.",
    control_is_workaround=True,
)
def fx_lowered_package(trigger: bool) -> None:
    """A lowered FX model goes into a torch.package, but cannot be loaded from it."""
    from torch.ao.quantization.quantize_fx import convert_fx, convert_to_reference_fx
    from torch.package.package_exporter import PackageExporter
    from torch.package.package_importer import PackageImporter

    prepared, file = prepared_by_fx(nn.Sequential(nn.Linear(1, 1)), torch.ones(1, 1)), io.BytesIO()
    with PackageExporter(file) as exporter:
        exporter.extern("**")
        exporter.save_pickle("a", "b", convert_fx(prepared) if trigger else convert_to_reference_fx(prepared))
    PackageImporter(io.BytesIO(file.getvalue())).load_pickle("a", "b")


@defect(
    op="eager: torch.jit.script",
    condition="A BatchNorm2d that was not folded is quantized in eager mode, and then scripted.",
    symptom=Raises("Cannot input a tensor of dimension other than 0 as a scalar"),
    workaround="Squeeze the module's `scale` and `zero_point` before scripting it.",
    control_is_workaround=True,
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
    condition="The operator is exported or compiled.",
    symptom=Wrong("the dtypes differ", instead="the traced results are float64 and int64"),
    workaround="Cast both results before using them.",
)
def per_token_meta_dtypes(trigger: bool, workaround: bool = False) -> None:
    """The meta kernel promises a double scale and an integer zero point, where the real one gives floats."""
    import torch.ao.quantization.fx._decomposed

    choose = getattr(
        torch.ops.quantized_decomposed, "choose_qparams_per_token" + ("" if trigger else "_asymmetric")
    )
    real, traced = (choose(torch.ones(1, 2, device=device), torch.int8) for device in ("cpu", "meta"))
    expected, actual = ([(x.float() if workaround else x).dtype for x in pair] for pair in (real, traced))
    assert actual == expected, f"the dtypes differ: got {actual}, expected {expected}"
