"""Known defects of FX around the modules that it does not trace into."""

from typing import Any

import torch
from torch import nn

from qtest.catalog.defects.passes.checks import by_fx, everywhere, layer_names, sample
from qtest.defects import Raises, Wrong, defect
from qtest.graph.cases import Net


def _prepared_as_custom(forward: Any, layer: nn.Module, x: torch.Tensor) -> Any:
    from torch.ao.quantization.quantize_fx import prepare_fx

    observed = getattr(torch.ao.nn.quantizable, type(layer).__name__)
    config = {"float_to_observed_custom_module_class": {"static": {type(layer): observed}}}
    return prepare_fx(Net(forward, layer=layer).eval(), everywhere(), (x,), config)


@defect(
    op="FX: prepare_fx",
    condition="A quantized layer follows a standalone module whose output is float.",
    symptom=Wrong("^wrong graph", instead="that layer runs in float, and only its result is rounded"),
    workaround="Give the standalone module a quantized output.",
    control_is_workaround=True,
)
def fx_layer_after_standalone_stays_float(trigger: bool) -> None:
    """The layer after a standalone module gets no input observer, and is left as a float reference module."""
    inner = {"output_quantized_idxs": [] if trigger else [0]}
    config = {"standalone_module_name": [("0", None, (torch.randn(8, 4),), inner, None)]}
    model = nn.Sequential(nn.Sequential(nn.Linear(4, 4)), nn.Linear(4, 4))
    names = layer_names(by_fx(model, sample(8, 4), custom=config))
    assert names[1] == "QuantizedLinear", f"got {names}, expected no reference"


@defect(
    op="FX: prepare_fx",
    condition="The state of a statically quantized LSTM is fetched twice: result[1][0] and result[1][1].",
    symptom=Raises("^IndexError: index 1 is out of bounds"),
    workaround="Unpack the result once: output, (hidden, cell) = lstm(...).",
    control_is_workaround=True,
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
    condition="MultiheadAttention is quantized statically as a custom module.",
    symptom=Raises("'tuple' object has no attribute"),
    workaround="Quantize the attention in eager mode.",
    control_is_workaround=True,
)
def fx_attention_cannot_be_calibrated(trigger: bool) -> None:
    """prepare_fx puts an observer on the tuple that attention returns, so calibration raises."""
    from torch.ao import quantization as tq

    attention: Any = nn.MultiheadAttention(4, 2)
    x = torch.randn(3, 2, 4)
    if trigger:
        _prepared_as_custom(lambda m, x: m.layer(x, x, x)[0], attention, x)(x)
    else:
        attention.qconfig = tq.default_qconfig
        tq.prepare(nn.Sequential(attention).eval())[0](x, x, x)
