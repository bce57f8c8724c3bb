"""`quantize_dynamic`: which layers it picks, and what becomes of their weights."""

import copy
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq
from torch.ao.nn import intrinsic
from torch.ao.nn.quantized import dynamic as nnqd

from qtest import instantiate_backend_tests
from qtest.catalog.defects.kernels.embedding import embedding_bag_ignores_mode
from qtest.defects import known
from qtest.graph import eager
from qtest.graph.assertions import assert_agree, assert_close_to_float, assert_kernels, assert_preserves_float
from qtest.graph.cases import Net
from qtest.suites.passes import by_hand
from qtest.suites.passes.cases import cases
from qtest.suites.passes.eager.parts import leaves
from qtest.suites.passes.engines import skip_without_float16_weights
from qtest.suites.passes.inputs import rows

pytestmark = pytest.mark.flow("eager")

WEIGHTED = (nn.Linear, nn.LSTM, nn.GRU, nn.LSTMCell, nn.GRUCell, nn.RNNCell)
TABLES = (nn.Embedding, nn.EmbeddingBag)


def one_of_each():
    return nn.ModuleDict(
        {kind.__name__: kind(4, 4) for kind in (*WEIGHTED, *TABLES)} | {"Conv1d": nn.Conv1d(4, 4, 1)}
    )


def converted(model):
    return [name for name, layer in model.items() if type(layer).__module__.startswith("torch.ao")]


def names(kinds):
    return [kind.__name__ for kind in kinds]


def weight_dtype(layer):
    return (
        layer._packed_params.dtype
        if hasattr(layer, "_packed_params")
        else getattr(layer, "dtype", None) or layer.weight_dtype
    )


@instantiate_backend_tests
class TestQuantizeEager:
    @cases(
        "dtype, kinds",
        qint8=(torch.qint8, WEIGHTED),
        float16=(torch.float16, WEIGHTED),
        quint8=(torch.quint8, TABLES),
        quint4x2=(torch.quint4x2, TABLES[1:]),
    )
    def test_dynamic_layers_follow_the_dtype(self, dtype, kinds):
        if dtype is torch.float16:
            skip_without_float16_weights()
        by_default = tq.quantize_dynamic(one_of_each(), dtype=dtype)
        by_set = tq.quantize_dynamic(one_of_each(), {kinds[0]}, dtype)
        assert (converted(by_default), converted(by_set)) == (names(kinds), names(kinds[:1]))
        layers = [by_set[kinds[0].__name__], *(by_default[name] for name in names(kinds))]
        assert {weight_dtype(layer) for layer in layers} == {dtype}

    def test_dynamic_layers_by_name_and_mapping(self):
        assert converted(tq.quantize_dynamic(one_of_each(), {"GRU", nn.Linear})) == ["Linear", "GRU"]
        assert converted(tq.quantize_dynamic(one_of_each(), mapping={nn.LSTM: nnqd.LSTM})) == ["LSTM"]

    def test_dynamic_copies_unless_in_place(self):
        model = nn.Sequential(nn.Linear(4, 4))
        assert not tq.quantize_dynamic(model).training and model.training and leaves(model) == "Linear"
        assert tq.quantize_dynamic(model, inplace=True) is model and leaves(model) == "DynamicQuantizedLinear"

    def test_dynamic_refuses_other_dtypes(self):
        with pytest.raises(ValueError, match=r"default settings for torch\.qint32"):
            tq.quantize_dynamic(nn.Linear(4, 4), dtype=torch.qint32)
        with pytest.raises(RuntimeError, match="Unknown dtype"):
            tq.quantize_dynamic(nn.Linear(4, 4), {nn.Linear}, torch.qint32)

    @cases("per_channel", per_tensor=False, per_channel=True)
    def test_dynamic_linear_arithmetic(self, per_channel, backend):
        model, x = nn.Sequential(intrinsic.LinearReLU(nn.Linear(4, 6), nn.ReLU())), rows()
        qconfig = tq.per_channel_dynamic_qconfig if per_channel else tq.default_dynamic_qconfig
        lowered = tq.quantize_dynamic(model, {"": qconfig})
        levels = 255 if backend.engine == "qnnpack" else 127  # It ignores reduce_range.
        exact = by_hand.with_snapped_weights(model, per_channel)(
            by_hand.snap(x, *by_hand.grid(x, levels=levels), high=255)
        )
        assert leaves(lowered) == "DynamicQuantizedLinearReLU"
        torch.testing.assert_close(lowered(x), exact, atol=0.02, rtol=0)

    def test_dynamic_float16_rounds_only_the_weights(self):
        skip_without_float16_weights()
        stages = eager.dynamic(nn.Sequential(nn.Linear(4, 6)).eval(), [(rows(),)], tq.float16_dynamic_qconfig)
        assert_kernels(stages, "linear_dynamic_fp16")
        assert_preserves_float(stages.reference, stages.lowered, stages.inputs)

    @cases("cell", lstm=nn.LSTMCell, gru=nn.GRUCell, rnn=nn.RNNCell)
    def test_dynamic_cell(self, cell):
        stages = eager.dynamic(nn.Sequential(cell(4, 12)).eval(), [(rows(),)])
        assert leaves(stages.lowered) == f"DynamicQuantized{cell.__name__}"
        assert_agree(stages.reference, stages.lowered, stages.inputs, 27)
        assert_close_to_float(stages, 25)

    @cases("mode", sum="sum", mean="mean", max="max")
    def test_embedding_bag_mode(self, mode):
        model = Net(
            lambda m, x: m.bag(x, torch.tensor([0, 4, 6])), bag=nn.EmbeddingBag(10, 8, mode=mode)
        ).eval()
        stages, summing = eager.weight_only(model, [(torch.randperm(10),)]), copy.deepcopy(model)
        summing.bag.mode = "sum"
        sums = partial(assert_close_to_float, replace(stages, original=summing), 35)
        with known(embedding_bag_ignores_mode, when=mode != "sum", instead=sums):
            assert_close_to_float(stages, 35)
