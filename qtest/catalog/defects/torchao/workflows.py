"""Known defects in how torchao walks a model, converts it, saves it and compiles it."""

import io
import os
import subprocess
import sys

import torch
from torch import nn

from qtest.catalog.defects.torchao.common import INT4, TORCHAO, assert_near, quantized
from qtest.defects import Crashes, Raises, Wrong, defect
from qtest.defects.tensors import assert_equal

_PACK = """import torch
print(torch._convert_weight_to_int4pack_for_cpu(torch.arange(128).int().view(64, 2) % 13, 1).tolist())"""


@defect(
    op="quantize_",
    needs=TORCHAO,
    condition="Two parents hold the same layer.",
    symptom=Raises("^NotImplementedError: Int8Tensor dispatch"),
    workaround="Name the layer in an `FqnToConfig`.",
)
def quantize_visits_shared_module_twice(trigger: bool, workaround: bool = False) -> None:
    """quantize_ quantizes a shared layer once for each parent, and raises the second time."""
    from torchao.quantization import FqnToConfig, Int8WeightOnlyConfig, quantize_

    layer, config = nn.Linear(4, 4), Int8WeightOnlyConfig(set_inductor_config=False)
    model = nn.Sequential(layer, nn.Sequential(layer if trigger else nn.Linear(4, 4)))
    quantize_(model, FqnToConfig({"0": config}) if workaround else config, None)


@defect(
    op="quantize_, convert_to_float8_training",
    needs=TORCHAO,
    condition="One parent holds a layer under two names, and the config replaces modules.",
    symptom=Wrong(instead="The second name keeps the float layer."),
    workaround="Give each name a module of its own, and tie their weights.",
    control_is_workaround=True,
)
def module_swap_misses_second_name(trigger: bool) -> None:
    """A layer that is listed twice is replaced under its first name only, and stays in float elsewhere."""
    from torchao.quantization import IntxWeightOnlyConfig, qat, quantize_

    first, second = nn.Linear(4, 4), nn.Linear(4, 4)
    second.weight = first.weight
    model = nn.Sequential(first, first if trigger else second)
    quantize_(model, qat.QATConfig(IntxWeightOnlyConfig()))
    assert_equal(type(model[1]).__name__, "FakeQuantizedLinear")


@defect(
    op="quantize_ with FqnToConfig",
    needs=TORCHAO,
    condition="Two parameters of one module are each mapped to None.",
    symptom=Raises("^IndexError: pop index out of range"),
    workaround="Map the module to None.",
    control_is_workaround=True,
)
def fqn_config_skips_two_parameters(trigger: bool) -> None:
    """FqnToConfig removes skipped parameters from a list by their old places, and raises."""
    from torchao.quantization import FqnToConfig, quantize_

    names = ("0.weight", "0.bias") if trigger else ("0",)
    quantize_(nn.Sequential(nn.Linear(4, 4)), FqnToConfig(dict.fromkeys(names)), None)


@defect(
    op="quantize_ with FqnToConfig",
    needs=TORCHAO,
    condition="Two patterns match the name of one parameter.",
    symptom=Raises("^NotImplementedError: Int8Tensor dispatch"),
    workaround="Write patterns that exclude each other.",
    control_is_workaround=True,
)
def fqn_config_applies_every_pattern(trigger: bool) -> None:
    """FqnToConfig applies every pattern that matches a parameter, not the first, and raises in the second."""
    from torchao.quantization import FqnToConfig, Int8WeightOnlyConfig, quantize_

    patterns = ("re:0.weight", "re:.*weight" if trigger else "re:[^0].*weight")
    config = FqnToConfig(dict.fromkeys(patterns, Int8WeightOnlyConfig(set_inductor_config=False)))
    quantize_(nn.Sequential(nn.Linear(4, 4)), config, None)


@defect(
    op="swap_conv2d_1x1_to_linear",
    needs=TORCHAO,
    condition="The 1x1 convolution has a stride or padding.",
    symptom=Wrong(instead="It computes the convolution with neither."),
    workaround="Pass a `filter_fn` that leaves such layers out.",
)
def conv_1x1_swap_drops_stride(trigger: bool, workaround: bool = False) -> None:
    """A 1x1 convolution is swapped for a linear layer whatever its stride and padding, which are lost."""
    from torchao.quantization import swap_conv2d_1x1_to_linear

    model, x = nn.Sequential(nn.Conv2d(2, 2, 1, stride=2 if trigger else 1)), torch.ones(1, 2, 4, 4)
    expected = model(x)
    swap_conv2d_1x1_to_linear(model, (lambda module, name: False) if workaround else None)
    assert_near(model(x), expected)


@defect(
    op="config_to_dict",
    needs=TORCHAO,
    condition="The config holds a tensor.",
    symptom=Raises("^TypeError: Object of type Tensor is not JSON"),
)
def config_json_refuses_static_scale(trigger: bool) -> None:
    """A static config cannot be written as JSON once it has its scale."""
    from torchao.core.config import config_to_dict
    from torchao.quantization import Int8StaticActivationInt8WeightConfig

    config_to_dict(Int8StaticActivationInt8WeightConfig(torch.ones(1, 1) if trigger else None))


@defect(
    op="unflatten_tensor_state_dict",
    needs="torchao.prototype.safetensors.safetensors_support",
    condition="A name in the state dict has no dot, as those of the top module have.",
    symptom=Raises("^(IndexError: list index out of range|ValueError: not enough values to unpack)"),
    workaround="Wrap the model in another module.",
    control_is_workaround=True,
)
def safetensors_needs_dotted_names(trigger: bool) -> None:
    """A state dict with a top-level parameter cannot go through safetensors."""
    from torchao.prototype.safetensors import safetensors_support as support

    state = {"bias" if trigger else "layer.bias": torch.ones(2)}
    support.unflatten_tensor_state_dict(*support.flatten_tensor_state_dict(state))


@defect(
    op="torch.load of a quantized tensor",
    needs=TORCHAO,
    condition="The tensor holds an enum, as float8, MX and int8 tensors with quantized activations do.",
    cpu="Any, under Python 3.11.2 as in Debian 12, which pickles an enum through `getattr`. 3.11.7 does not.",
    symptom=Raises("(?s)^UnpicklingError.*Unsupported global: GLOBAL getattr"),
    workaround="Save under a later Python, or load a file that you trust with `weights_only=False`.",
    control_is_workaround=True,
    operators=("*.operations",),
    when=lambda case: "save" in case.options.get("steps", ""),
)
def checkpoint_with_enum_is_refused(trigger: bool) -> None:
    """torch.load refuses a float8 checkpoint that the same process has just saved."""
    from torchao.quantization import Float8WeightOnlyConfig

    file = io.BytesIO()
    torch.save(quantized(nn.Linear(16, 16), Float8WeightOnlyConfig(set_inductor_config=False)).weight, file)
    torch.load(io.BytesIO(file.getvalue()), weights_only=trigger)


@defect(
    op="Int4OpaqueTensor: load_state_dict",
    project="torchao",
    condition="The checkpoint is loaded on a CPU with another vector width than the one that saved it.",
    cpu="x86 with AVX2 or AVX-512.",
    slow=True,
    symptom=Wrong(instead="Each output has the codes of another."),
    workaround="Quantize on the machine that runs the model.",
    control_is_workaround=True,
)
def int4_checkpoint_depends_on_isa(trigger: bool) -> None:
    """An int4 weight is saved as this CPU packs it, loads on any other, and computes garbage there."""
    other = {"ATEN_CPU_CAPABILITY": "default"} if trigger else {}
    there = subprocess.check_output([sys.executable, "-c", _PACK], env=os.environ | other, text=True)
    here = torch._convert_weight_to_int4pack_for_cpu(torch.arange(128).int().view(64, 2) % 13, 1)
    assert_equal(there.strip(), str(here.tolist()))


@defect(
    op="torch.compile of Int8WeightOnlyConfig",
    needs=TORCHAO,
    condition="The layer is bfloat16, and its width is no multiple of 8 (of 16 with AVX-512).",
    cpu="x86 with AVX2 or AVX-512.",
    symptom=(Crashes("SIGSEGV"), Wrong(unpredictable="The kernel reads past the end of each row.")),
    workaround="Pad the width to a multiple of 16.",
    control_is_workaround=True,
    slow=True,
)
def compiled_int8_weights_crash(trigger: bool) -> None:
    """Inductor sends an int8 layer of any width to _weight_int8pack_mm, which crashes on some."""
    from torchao.quantization import Int8WeightOnlyConfig

    width = 20 if trigger else 32
    layer = nn.Linear(width, 8, bias=False, dtype=torch.bfloat16)
    layer, x = (
        quantized(layer, Int8WeightOnlyConfig(set_inductor_config=False)),
        torch.ones(2, 3, width).bfloat16(),
    )
    with torch.no_grad():
        assert_near(torch.compile(layer)(x), layer(x), 0.05)


@defect(
    op="QATConfig: convert",
    needs=TORCHAO,
    condition="The layer was prepared with an activation config only.",
    symptom=Raises("^AttributeError: 'NoneType' object has no attribute 'config'"),
)
def qat_convert_needs_weight_config(trigger: bool) -> None:
    """QAT cannot convert a layer whose weight was not fake-quantized."""
    from torchao.quantization import qat

    tokens = qat.IntxFakeQuantizeConfig(torch.int8, "per_token", is_symmetric=False)
    prepare = qat.QATConfig(activation_config=tokens, weight_config=None if trigger else tokens)
    quantized(quantized(nn.Linear(4, 2), prepare), qat.QATConfig(step="convert"))


@defect(
    op="QATConfig: prepare",
    needs=TORCHAO,
    condition="The base config chooses its scales with HQQ.",
    symptom=Wrong(instead="Training rounds with min-max scales."),
)
def qat_ignores_hqq(trigger: bool) -> None:
    """QAT trains with min-max scales whatever the base config says, so converting gives another model."""
    from torchao.quantization import IntxWeightOnlyConfig, qat

    base = IntxWeightOnlyConfig(INT4, intx_choose_qparams_algorithm="hqq_scale_only" if trigger else "affine")
    prepared, x = quantized(nn.Linear(32, 8), qat.QATConfig(base)), torch.eye(32)
    assert_near(quantized(prepared, qat.QATConfig(base, step="convert"))(x), prepared(x))


@defect(
    op="Int4WeightOnlyQATLinear.disable_fake_quant",
    needs=TORCHAO,
    condition="Always.",
    symptom=Raises("^AttributeError: 'NoneType' object has no attribute 'enabled'"),
    workaround="Call `qat.linear.disable_linear_fake_quant`.",
    control_is_workaround=True,
)
def qat_int4_cannot_be_switched(trigger: bool) -> None:
    """The weight-only QAT layer switches an activation quantizer that it does not have."""
    from torchao.quantization.qat import linear

    switch = linear.disable_4w_fake_quant if trigger else linear.disable_linear_fake_quant
    switch(linear.Int4WeightOnlyQATLinear(256, 16))


@defect(
    op="AffineQuantizedFixedQParamObserver",
    needs=TORCHAO,
    condition="More than one scale or zero point is given.",
    symptom=Raises("^RuntimeError: Boolean value of Tensor with more than one value"),
)
def fixed_observer_takes_one_scale(trigger: bool) -> None:
    """The observer with fixed parameters tests its tensors for truth, and so refuses scales by channel."""
    from torchao.quantization import MappingType, PerAxis
    from torchao.quantization.observer import AffineQuantizedFixedQParamObserver

    scale = torch.ones(2 if trigger else 1)
    AffineQuantizedFixedQParamObserver(MappingType.SYMMETRIC, torch.int8, PerAxis(0), scale=scale)
