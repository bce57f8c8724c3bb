"""Known defects of the converted recurrent layers."""

from typing import Any

import torch
from torch import nn

from qtest.defects import ENGINES, Raises, Wrong, defect
from qtest.graph.assertions import assert_agree
from qtest.graph.cases import Net

_DISAGREE = Wrong("^the models disagree")


@defect(
    op="eager, FX: quantized.LSTM",
    backends=ENGINES,
    condition="A static LSTM has several layers or directions, and the first has the narrowest results.",
    symptom=_DISAGREE,
    workaround="Use one LSTM for each layer and direction, and join their results with FloatFunctional.",
)
def lstm_clips_joined_states(trigger: bool) -> None:
    """A static LSTM clips the results of all its layers and directions to the range of the first."""
    from torch.ao import quantization as tq

    from qtest.graph import qconfigs

    lstm: Any = nn.LSTM(4, 6, 2 if trigger else 1).eval()
    lstm.qconfig, x = qconfigs.static(), torch.randn(3, 8, 4)
    for first_layer in lstm.all_weights[0]:
        first_layer.data /= 20
    stub, prepared = tq.QuantStub(lstm.qconfig), torch.ao.nn.quantizable.LSTM.from_float(lstm)
    last_cell = Net(lambda m, x: m.lstm(m.stub(x))[1][1].dequantize(), stub=stub, lstm=prepared)
    tq.prepare(last_cell, inplace=True, allow_list={tq.QuantStub}, prepare_custom_config_dict={})(x)
    assert_agree(last_cell, tq.convert(last_cell), (x,), 17)


@defect(
    op="eager, FX: dynamic LSTM",
    backends=ENGINES,
    condition="An LSTM has a proj_size.",
    symptom=(Raises("rows in the packB|could not create a primitive"), _DISAGREE),
    workaround="Keep that layer in float.",
)
def dynamic_lstm_ignores_projection(trigger: bool) -> None:
    """An LSTM with projections converts without complaint, and then raises or returns other shapes."""
    from torch.ao import quantization as tq

    model = nn.Sequential(nn.LSTM(4, 6, proj_size=3 if trigger else 0))
    assert_agree(model, tq.quantize_dynamic(model), (torch.randn(3, 8, 4),), 20)
