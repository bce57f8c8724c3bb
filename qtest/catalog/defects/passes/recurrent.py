"""Known defects of the converted recurrent layers."""

from typing import Any

import torch
from torch import nn

from qtest.catalog.defects.passes.checks import assert_near
from qtest.defects import ENGINES, Raises, Wrong, defect


@defect(
    op="eager, FX: quantized.LSTM",
    condition="A static LSTM has several layers or directions, and the first has the narrowest results.",
    symptom=Wrong(
        "^the models disagree", instead="joined results are clipped to the range of their first part"
    ),
    workaround="Use one LSTM for each layer and direction.",
    control_is_workaround=True,
)
def lstm_clips_joined_states(trigger: bool) -> None:
    """A static LSTM clips the results of all its layers and directions to the range of the first."""
    from torch.ao import quantization as tq

    lstms: Any = nn.ModuleList([nn.LSTM(4, 4, 2)] if trigger else [nn.LSTM(4, 4), nn.LSTM(4, 4)]).eval()
    lstms.qconfig, x = tq.default_qconfig, torch.randn(3, 8, 4)
    for weight in lstms[0].all_weights[0]:
        weight.data /= 20

    def last_cell(layers: Any, x: torch.Tensor) -> Any:
        for layer in layers:
            x, (_, cells) = layer(x)
        return cells.dequantize()[-1]

    prepared = tq.prepare(lstms)
    expected = last_cell(prepared, x)
    assert_near(
        last_cell(tq.convert(prepared), torch.quantize_per_tensor(x, 0.06, 64, torch.quint8)), expected
    )


@defect(
    op="eager, FX: dynamic LSTM",
    backends=ENGINES,
    condition="An LSTM has a proj_size.",
    symptom=(
        Raises("rows in the packB|could not create a primitive"),
        Wrong("^the models disagree: outputs are", unpredictable="QNNPACK reads past the narrow weight."),
    ),
    workaround="Keep that layer in float.",
    control_is_workaround=True,
)
def dynamic_lstm_ignores_projection(trigger: bool) -> None:
    """An LSTM with projections converts without complaint, and then raises or returns other shapes."""
    from torch.ao import quantization as tq

    model, x = nn.Sequential(nn.LSTM(4, 6, proj_size=3)), torch.randn(3, 8, 4)
    shape = tq.quantize_dynamic(model, {nn.LSTM} if trigger else {nn.Linear})(x)[0].shape
    assert shape == (3, 8, 3), f"got the shape {shape}, expected (3, 8, 3)"


@defect(
    op="quantizable.LSTM",
    condition="A quantizable LSTM with several layers and both directions is built, not converted.",
    symptom=Raises("shapes cannot be multiplied|size mismatch for layers.1"),
    workaround="Make it with `from_float`.",
    control_is_workaround=True,
)
def new_lstm_too_narrow_for_two_directions(trigger: bool) -> None:
    """The later layers of a new bidirectional LSTM expect the output of only one direction."""
    from torch.ao import quantization as tq
    from torch.ao.nn.quantizable import LSTM

    source = nn.LSTM(4, 6, 2, bidirectional=True).eval()
    lstm = LSTM(4, 6, 2, bidirectional=True) if trigger else LSTM.from_float(source, tq.default_qconfig)
    assert lstm(torch.ones(3, 2, 4))[0].shape == (3, 2, 12)
