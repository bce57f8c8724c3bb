"""Quantization-aware training from `prepare_qat` to the kernels, and what its modules refuse."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq
from torch.ao.nn import intrinsic, qat
from torch.ao.nn.intrinsic import qat as fused_qat
from torch.ao.nn.qat import dynamic as dynamic_qat
from torch.nn.utils import parametrize as parametrizations

from qtest import instantiate_backend_tests, instantiate_parametrized_tests
from qtest.catalog.defects.kernels.unweighted_modules import embedding_4bit_from_float
from qtest.defects import known
from qtest.graph import qconfigs
from qtest.graph.assertions import assert_agree, assert_preserves_float
from qtest.graph.cases import randomize_norms
from qtest.suites.passes import by_hand
from qtest.suites.passes.cases import cases
from qtest.suites.passes.eager.parts import configured, leaves, stubbed
from qtest.suites.passes.inputs import images, rows

pytestmark = pytest.mark.flow("eager")


def train(model, x, target, steps=12):
    """Returns the loss at each step."""
    return [by_hand.descend(model, (model(x) - target).square().mean()) for _ in range(steps)]


def conv_and_norm():
    return nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4)


@instantiate_backend_tests
class TestQuantizeEagerModels:
    def test_converted_model_keeps_what_training_taught(self):
        model = randomize_norms(
            nn.Sequential(nn.Conv2d(4, 6, 1), nn.BatchNorm2d(6), nn.ReLU(), nn.Conv2d(6, 4, 1))
        )
        prepared, x = (
            tq.prepare_qat(stubbed(tq.fuse_modules_qat(model, ["0", "1", "2"]), qconfigs.qat())),
            images(),
        )
        losses = train(prepared, x, x / 2)
        assert losses[-1] < 0.7 * losses[0]
        prepared.eval()(x)
        lowered = tq.convert(prepared.apply(tq.disable_observer))
        assert leaves(lowered) == "Quantize DeQuantize QuantizedConvReLU2d Identity Identity QuantizedConv2d"
        assert_agree(prepared, lowered, (x,), 30)

    @cases(
        "dtype, qconfig",
        eight_bits=(torch.quint8, tq.default_embedding_qat_qconfig),
        four_bits=(torch.quint4x2, tq.default_embedding_qat_qconfig_4bit),
    )
    @cases(
        "make, offsets",
        table=(partial(nn.Embedding, 10, 8), ()),
        bag=(partial(nn.EmbeddingBag, 10, 8, mode="sum", include_last_offset=True), ([0, 4, 10],)),
    )
    def test_trained_embedding(self, dtype, qconfig, make, offsets):
        model, inputs = (
            configured(nn.ModuleList([make()]), qconfig),
            (torch.randperm(10), *map(torch.tensor, offsets)),
        )
        prepared = tq.prepare_qat(model, tq.get_embedding_qat_module_mappings())
        prepared[0].weight.data *= 3
        prepared[0](*inputs)
        (lowered,) = tq.convert(prepared.eval(), tq.get_embedding_static_quant_module_mappings())
        assert lowered._get_name() == f"Quantized{type(model[0]).__name__}"

        def is_right_once_told_its_dtype():
            lowered.dtype = dtype
            assert_agree(prepared[0], lowered, inputs, 35)

        forgets = dtype is torch.quint4x2 and not offsets
        with known(embedding_4bit_from_float, when=forgets, instead=is_right_once_told_its_dtype):
            assert lowered(*inputs).shape == prepared[0](*inputs).shape, "result.shape differs"
        assert_agree(prepared[0], lowered, inputs, 35)

    def test_dynamic_training_rounds_the_input(self):
        linear, x = nn.Linear(4, 6), rows()
        model = configured(nn.Sequential(copy.deepcopy(linear)), tq.default_dynamic_qat_qconfig)
        prepared = tq.prepare_qat(model, {nn.Linear: dynamic_qat.Linear})
        prepared(x * 10)
        expected = by_hand.with_snapped_weights(linear)(by_hand.snap(x, *by_hand.grid(x)))
        torch.testing.assert_close(prepared(x), expected, atol=1e-3, rtol=0)
        lowered = tq.convert(prepared, tq.get_default_dynamic_quant_module_mappings())
        assert leaves(lowered) == "DynamicQuantizedLinear"


@instantiate_parametrized_tests
class TestQuantizeEager:
    def test_prepare_qat_copies_unless_in_place(self):
        model = configured(nn.Sequential(nn.Linear(4, 4), nn.Conv2d(4, 4, 1)), tq.default_qat_qconfig)
        assert [type(layer) for layer in tq.prepare_qat(model)] == [qat.Linear, qat.Conv2d]
        assert tq.prepare_qat(model, {nn.Linear: qat.Linear}, inplace=True) is model
        assert [type(layer) for layer in model] == [qat.Linear, nn.Conv2d]

    def test_qat_keeps_parametrizations(self):
        linear = configured(nn.Linear(4, 6), tq.default_qat_qconfig)
        for name in ("weight", "bias"):
            parametrizations.register_parametrization(linear, name, nn.Tanh())
        module = qat.Linear.from_float(linear).apply(tq.disable_fake_quant)
        assert list(module.parametrizations) == ["weight", "bias"]
        assert_preserves_float(linear, module, (rows(),))

    @cases(
        "kind, make",
        linear=(qat.Linear, partial(nn.Linear, 4, 4)),
        conv=(qat.Conv2d, partial(nn.Conv2d, 4, 4, 1)),
        conv_bn=(fused_qat.ConvBn2d, lambda: intrinsic.ConvBn2d(*conv_and_norm())),
        linear_bn=(fused_qat.LinearBn1d, lambda: intrinsic.LinearBn1d(nn.Linear(4, 4), nn.BatchNorm1d(4))),
        embedding=(qat.Embedding, partial(nn.Embedding, 4, 4)),
        embedding_bag=(qat.EmbeddingBag, partial(nn.EmbeddingBag, 4, 4)),
    )
    def test_qat_module_needs_its_float_type_and_a_qconfig(self, kind, make):
        layer = make()
        with pytest.raises(AssertionError, match=f"from_float only works for {type(layer).__name__}"):
            kind.from_float(nn.ReLU())
        with pytest.raises(AssertionError, match="must have qconfig defined"):
            kind.from_float(layer)
        layer.qconfig = None
        with pytest.raises(AssertionError, match=r"must have a valid q?config"):
            kind.from_float(layer)
        with pytest.raises(AssertionError, match="qconfig must be provided"):
            kind(4, 4, 1)

    @cases(
        "kind, float_kind", embedding=(qat.Embedding, nn.Embedding), bag=(qat.EmbeddingBag, nn.EmbeddingBag)
    )
    def test_qat_embedding_needs_float_zero_points(self, kind, float_kind):
        with pytest.raises(AssertionError, match="requires a qscheme of"):
            kind(4, 4, qconfig=tq.default_qat_qconfig)
        with pytest.raises(AssertionError, match="requires a qscheme of"):
            kind.from_float(configured(float_kind(4, 4), tq.default_qat_qconfig))

    def test_dynamic_qat_needs_an_observer_without_memory(self):
        with pytest.raises(ValueError, match="requires a memoryless observer"):
            dynamic_qat.Linear(4, 4, qconfig=tq.default_qat_qconfig)
