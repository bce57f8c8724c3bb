"""Known defects of FX's observer insertion and lowering."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from qtest.catalog.defects.passes.checks import assert_right, pointwise, through
from qtest.defects import ENGINES, Raises, Wrong, defect
from qtest.graph.assertions import assert_kernels, assert_matches_reference
from qtest.graph.cases import Net
from qtest.graph.symptoms import (
    BREAKS_REDUCED_RANGE,
    FAR_FROM_FLOAT,
    FAR_FROM_REFERENCE,
    NOISE,
    WRONG_KERNELS,
)


@defect(
    op="FX: convert_fx",
    backends=ENGINES,
    condition="torch.add is called with an alpha other than 1.",
    symptom=NOISE,
    workaround="Multiply the second operand first.",
)
def fx_add_alpha(trigger: bool) -> None:
    """convert_fx drops alpha from torch.add."""
    alpha = 3 if trigger else 1
    assert_right("fx_static", Net(lambda m, x: torch.add(m.a(x), x, alpha=alpha), a=pointwise()))


@defect(
    op="FX: convert_fx",
    backends=ENGINES,
    condition="A quantized module is called twice, and the outputs of the two calls differ in range.",
    symptom=(BREAKS_REDUCED_RANGE, *NOISE),
    workaround="Give each call a module of its own, and tie their weights.",
)
def fx_module_called_twice(trigger: bool) -> None:
    """Each call of a module has its own observer, but convert_fx gives all calls one output scale."""
    first = pointwise()
    second = first if trigger else pointwise()
    assert_right("fx_static", Net(lambda m, x: m.a(x) + m.b(torch.sin(x) / 20), a=first, b=second))


@defect(
    op="FX: prepare_fx",
    backends=ENGINES,
    condition="A tensor is the first input of one torch.cat, and a later input of another.",
    symptom=(BREAKS_REDUCED_RANGE, *NOISE),
    workaround="Make the shared tensor the first input of both.",
)
def fx_cat_sharing_is_not_transitive(trigger: bool) -> None:
    """A second cat takes away the observer that the first shares, which then clips its other inputs."""

    def forward(m: Any, x: Any) -> Any:
        small = m.a(torch.sin(x) / 20)
        joined = torch.cat([small, x], 1)
        other = m.b(torch.sin(x) / 20)
        return torch.cat([other, small] if trigger else [small, other], 1).abs() + joined.abs()

    assert_right("fx_static", Net(forward, a=pointwise(), b=pointwise()))


@defect(
    op="FX: convert_fx",
    backends=ENGINES,
    condition="An in-place method such as relu_ is called as a statement, with its result unused.",
    symptom=(FAR_FROM_FLOAT, WRONG_KERNELS),
    workaround="Assign the result: y = y.relu_().",
)
def fx_drops_in_place_statement(trigger: bool) -> None:
    """convert_fx removes an in-place call as dead code."""

    def forward(m: Any, x: Any) -> Any:
        y = m.a(x)
        result = y.relu_()
        return y if trigger else result

    assert_right("fx_static", Net(forward, a=pointwise()))


@defect(
    op="FX: convert_fx",
    backends=ENGINES,
    condition="F.conv2d or one of its siblings is called with an argument left at its default.",
    symptom=Raises(r"_prepack\(\) is missing value for argument"),
    workaround="Give every argument, or use the module.",
)
def fx_functional_conv_defaults(trigger: bool) -> None:
    """A functional convolution is lowered only if all its arguments are spelled out."""
    rest: Any = () if trigger else (None, (1, 1), (0, 0), (1, 1), 1)
    assert_right("fx_static", Net(lambda m, x: F.conv2d(x, m.weight, *rest), weight=torch.randn(4, 4, 1, 1)))


@defect(
    op="FX: convert_fx",
    backends=ENGINES,
    condition="A quantized tensor is divided with //.",
    symptom=Raises("Could not run 'aten::floor_divide'"),
    workaround="Set the qconfig of operator.floordiv to None.",
)
def fx_floor_divide_has_no_kernel(trigger: bool) -> None:
    """convert_fx hands a quantized tensor to floor_divide, which has no quantized kernel."""
    assert_right("fx_static", Net(lambda m, x: m.a(x) // 0.05 if trigger else m.a(x) / 0.05, a=pointwise()))


@defect(
    op="FX: convert_to_reference_fx",
    backends=ENGINES,
    condition="A convolution has a padding_mode other than zeros.",
    symptom=FAR_FROM_REFERENCE,
    workaround="Pad with F.pad before the convolution.",
)
def reference_conv_ignores_padding_mode(trigger: bool) -> None:
    """The reference convolutions always pad with zeros."""
    conv = nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect" if trigger else "zeros")
    assert_matches_reference(through("fx_static", nn.Sequential(conv)), 1)


@defect(
    op="FX: get_default_qconfig_mapping",
    backends=("onednn",),
    condition="The model has a transposed convolution, and the mapping is the default one for onednn.",
    symptom=(
        Wrong("Per channel weight observer is not supported"),
        Raises("Per Channel .* disabled for transposed"),
    ),
    workaround="Give transposed convolutions a qconfig with default_weight_observer.",
)
def fx_onednn_mapping_rejects_conv_transpose(trigger: bool) -> None:
    """The default mapping for onednn asks for per-channel weights that transposed convolutions refuse."""
    from torch.ao.quantization import get_default_qconfig_mapping

    mapping = get_default_qconfig_mapping("onednn" if trigger else "x86")
    through("fx_static", nn.Sequential(nn.ConvTranspose2d(4, 4, 1)), mapping=mapping)


@defect(
    op="FX: convert_fx",
    backends=ENGINES,
    condition="A submodule calls F.linear or a functional convolution on its own weight.",
    symptom=Raises("Unexpected key.* in state_dict: .*_packed_weight"),
    workaround="Use the module instead of the function.",
)
def fx_state_dict_loses_nested_weights(trigger: bool) -> None:
    """A lowered model cannot load the packed weights in its own state dict."""
    block = Net(lambda m, x: F.linear(x, m.weight, None), weight=torch.randn(6, 4))
    model = Net(lambda m, x: m.block(x), block=block) if trigger else block
    lowered = through("fx_static", model, (8, 4)).lowered
    lowered.load_state_dict(lowered.state_dict())


@defect(
    op="FX: prepare_fx",
    backends=ENGINES,
    condition="A statically quantized layer follows a dynamically quantized one.",
    symptom=WRONG_KERNELS,
    workaround="Put a float operator, such as clone(), between the two.",
)
def fx_static_after_dynamic_stays_float(trigger: bool) -> None:
    """The static layer gets no input observer, and is left as a float reference module."""
    from torch.ao.quantization import default_dynamic_qconfig

    from qtest.graph import qconfigs

    layers = {"first": nn.Linear(4, 4), "second": nn.Linear(4, 4)}
    model = Net(lambda m, x: m.second(m.first(x) if trigger else m.first(x).clone()), **layers)
    mapping = qconfigs.static_mapping().set_module_name("first", default_dynamic_qconfig)
    assert_kernels(
        through("fx_static", model, (8, 4), mapping=mapping), "linear_dynamic quantize linear dequantize"
    )
