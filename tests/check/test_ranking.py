"""The layers' costs, against really quantizing one layer at a time."""

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq

import qtest
from benchmarks.model_check.ranking import (
    agreement,
    dynamic_alone,
    one_at_a_time,
    static_alone,
    with_outliers,
)
from qtest.catalog.models.architectures import TransformerLayer, resnet
from qtest.checking import comparison
from qtest.graph import fx
from tests.check.models import perceptron


def levels(result):
    return {each.layer: each.sqnr for each in result.layers}


def test_dynamic_layers_cost_what_they_do_alone():
    model, x = with_outliers(TransformerLayer()), torch.randn(4, 7, 16)
    result = qtest.check(tq.quantize_dynamic(model), [x], model)
    assert levels(result) == pytest.approx(one_at_a_time(model, x, dynamic_alone), abs=0.1)
    assert list(levels(result).values()) == sorted(levels(result).values())


def test_static_layers_rank_as_they_do_alone():
    model, x = with_outliers(resnet()), torch.randn(4, 3, 12, 12)
    result = qtest.check(fx.static(model, [(x,)]).lowered, [x], model)
    correlation, has_costliest_first = agreement(levels(result), one_at_a_time(model, x, static_alone))
    assert correlation > 0.7
    assert has_costliest_first


@pytest.mark.parametrize("factor, cause", [(20, "range: 99% of its output uses"), (0.1, "clipping: ")])
def test_the_layer_with_a_bad_range_ranks_first_and_says_why(engine, factor, cause):
    engine("qnnpack")  # Clipped values fill all 8 bits, which other engines may saturate on.
    quantized, batches, model = perceptron()
    quantized.get_submodule("2").scale *= factor
    result = qtest.check(quantized, batches, model)
    assert result
    assert (result.layers[0].layer, result.layers[0].cause[: len(cause)]) == ("2", cause)
    assert levels(result)["0"] > levels(result)["2"] + 10


def test_an_outlier_weight_is_named_and_the_float_layer_before_it_is_not():
    model = nn.Sequential(nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 32), nn.Linear(32, 4))
    model[2].weight.data[0, 0], model[0].bias.data[0] = 20, -20
    first, *others = qtest.check(tq.quantize_dynamic(model), [torch.randn(16, 32)], model).layers
    assert (first.layer, first.cause) == ("2", "range: 99% of its weight uses 3 of 256 levels")
    assert {each.layer for each in others} == {"0", "3"}


def test_a_costly_batch_is_ranked_in_part_and_judged_whole(monkeypatch):
    monkeypatch.setattr(comparison, "WORK_BUDGET", 1)
    result = qtest.check(*perceptron())
    assert result.notes == [
        "Layers are compared with the float model and ranked on the first 1 of the first batch's 32 rows."
    ]
    assert (result.checked, len(result.layers)) == (5, 3)
