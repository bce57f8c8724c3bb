"""Known defects of FX around the modules that it does not trace into."""

from typing import Any

import torch
from torch import nn

from qtest.catalog.defects.passes.checks import through
from qtest.defects import ENGINES, Raises, Wrong, defect
from qtest.graph.assertions import assert_kernels
from qtest.graph.cases import Net


def _prepared_as_custom(forward: Any, layer: nn.Module, x: torch.Tensor) -> Any:
    from torch.ao.quantization.quantize_fx import prepare_fx

    from qtest.graph import qconfigs

    observed = getattr(torch.ao.nn.quantizable, type(layer).__name__)
    config = {"float_to_observed_custom_module_class": {"static": {type(layer): observed}}}
    return prepare_fx(Net(forward, layer=layer).eval(), qconfigs.static_mapping(), (x,), config)


@defect(
    op="FX: prepare_fx",
    backends=ENGINES,
    condition="A quantized layer follows a standalone module whose output is float.",
    symptom=Wrong(r"^wrong graph: .* GraphModule QuantizedLinear\(Reference\)"),
    workaround="Give the standalone module a quantized output.",
)
def fx_layer_after_standalone_stays_float(trigger: bool) -> None:
    """The layer after a standalone module gets no input observer, and is left as a float reference module."""
    inner = {"output_quantized_idxs": [] if trigger else [0]}
    config = {"standalone_module_name": [("0", None, (torch.randn(8, 4),), inner, None)]}
    model = nn.Sequential(nn.Sequential(nn.Linear(4, 4)), nn.Linear(4, 4))
    stages = through("fx_static", model, (8, 4), prepare_custom_config=config)
    between = "dequantize quantize" if trigger else ""
    assert_kernels(stages, f"quantize linear {between} linear dequantize")


@defect(
    op="FX: prepare_fx",
    backends=ENGINES,
    condition="The state of a statically quantized LSTM is fetched twice: result[1][0] and result[1][1].",
    symptom=Raises("^IndexError: index 1 is out of bounds"),
    workaround="Unpack the result once: output, (hidden, cell) = lstm(...).",
)
def fx_lstm_state_indexed_twice(trigger: bool) -> None:
    """prepare_fx replaces an LSTM's pair of states by its cell state."""

    def forward(m: Any, x: Any) -> Any:
        result = m.layer(x, (x, x))
        state = result[1]
        return state[0] + (result[1] if trigger else state)[1]

    x = torch.randn(1, 2, 4)
    _prepared_as_custom(forward, nn.LSTM(4, 4), x)(x)


@defect(
    op="FX: prepare_fx",
    backends=ENGINES,
    condition="MultiheadAttention is quantized statically as a custom module.",
    symptom=Raises("'tuple' object has no attribute"),
    workaround="Quantize the attention in eager mode.",
)
def fx_attention_cannot_be_calibrated(trigger: bool) -> None:
    """prepare_fx puts an observer on the tuple that attention returns, so calibration raises."""
    x = torch.randn(3, 2, 4)
    prepared = _prepared_as_custom(lambda m, x: m.layer(x, x, x)[0], nn.MultiheadAttention(4, 2), x)
    prepared(x) if trigger else prepared.layer(x, x, x)
