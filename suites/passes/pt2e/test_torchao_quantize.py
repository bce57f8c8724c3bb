"""The configurations of torchao's ``quantize_`` that run on a CPU."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose
from torch import nn

from qtest import instantiate_parametrized_tests
from qtest.graph.diagnosis import sqnr
from qtest.reference import observers as reference
from qtest.suites.passes.cases import cases

pytestmark = [pytest.mark.torchao, pytest.mark.flow("quantize_")]

# Otherwise quantize_ changes Inductor's settings for the rest of the process.
QUIET = {"set_inductor_config": False}


@pytest.fixture
def ao():
    from torchao import quantization

    return quantization


def layer():
    """Each group of 8 weights has its own magnitude, so that a scale shared too widely shows."""
    model = nn.Sequential(nn.Linear(32, 6)).requires_grad_(False)
    model[0].weight.view(-1, 8).mul_(torch.logspace(-1, 1, 24)[torch.randperm(24), None])
    return model


def quantized(ao, model, config, **options):
    result = copy.deepcopy(model)
    ao.quantize_(result, config, **options)
    return result


@instantiate_parametrized_tests
class TestTorchaoQuantize:
    @cases(
        "config, group, bits",
        int8=(lambda ao: ao.Int8WeightOnlyConfig(**QUIET), 32, 8),
        int8_groups=(lambda ao: ao.Int8WeightOnlyConfig(granularity=ao.PerGroup(8), **QUIET), 8, 8),
        int8_tensor=(lambda ao: ao.Int8WeightOnlyConfig(granularity=ao.PerTensor(), **QUIET), 192, 8),
        int4_groups=(lambda ao: ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(16)), 16, 4),
        int2=(lambda ao: ao.IntxWeightOnlyConfig(torch.int2), 32, 2),
    )
    def test_symmetric_weights(self, ao, config, group, bits):
        model, x = layer(), torch.randn(2, 5, 32)
        result, groups = quantized(ao, model, config(ao)), model[0].weight.view(-1, group).numpy()
        top = 2 ** (bits - 1)
        scale = reference.symmetric_scale(groups.min(1), groups.max(1), -top, top - 1)[:, None]
        stored = result[0].weight.qdata.view(-1, group).numpy()
        assert_allclose(result[0].weight.scale.view(-1, 1), scale, rtol=1e-5)
        assert_allclose(stored, groups / scale, atol=0.501)
        assert_allclose(
            result(x), x.numpy() @ (stored * scale).reshape(6, 32).T + model[0].bias.numpy(), atol=1e-4
        )

    def test_asymmetric_weights(self, ao):
        model = layer()
        weight = model[0].weight.add_(0.3).numpy()
        result = quantized(
            ao, model, ao.IntxWeightOnlyConfig(torch.int3, mapping_type=ao.MappingType.ASYMMETRIC)
        )
        scale, zero_point = (
            column[:, None] for column in reference.affine_qparams(weight.min(1), weight.max(1), -4, 3)
        )
        assert_allclose(result[0].weight.qdata, weight / scale + zero_point, atol=0.501)
        assert_allclose(
            result[0].weight.dequantize(), (result[0].weight.qdata.numpy() - zero_point) * scale, atol=1e-6
        )

    def test_float8_weights(self, ao):
        model, x = layer(), torch.randn(5, 32)
        result, weight = quantized(ao, model, ao.Float8WeightOnlyConfig(**QUIET)), model[0].weight
        assert_allclose(result[0].weight.scale.flatten(), weight.abs().amax(1) / 448, rtol=1e-5)
        assert_allclose(
            result[0].weight.dequantize(), weight, rtol=2**-4, atol=weight.abs().max() / 448 * 2**-10
        )
        torch.testing.assert_close(result(x), F.linear(x, result[0].weight.dequantize(), model[0].bias))

    @cases(
        "config",
        int8=lambda ao: ao.Int8DynamicActivationInt8WeightConfig(reduce_range=True, **QUIET),
        int4=lambda ao: ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(8)),
    )
    def test_dynamic_activations_get_a_scale_for_each_row(self, ao, config):
        model, x = layer(), torch.randn(5, 32) * torch.logspace(-2, 2, 5)[:, None]
        result = quantized(ao, model, config(ao))
        exact, output = F.linear(x, result[0].weight.dequantize()), result(x) - model[0].bias
        assert all(20 < sqnr(*rows) < 70 for rows in zip(exact, output, strict=True))

    def test_static_activations_saturate_at_the_given_scale(self, ao):
        model, x = layer(), torch.randint(-90, 90, (5, 32)) / 4
        options = {
            "act_quant_scale": torch.tensor([[0.25]]),
            "granularity": ao.PerTensor(),
            "reduce_range": True,
        }
        result = quantized(ao, model, ao.Int8StaticActivationInt8WeightConfig(**options, **QUIET))
        assert (
            sqnr(F.linear(x.clamp(-16, 15.75), result[0].weight.dequantize(), model[0].bias), result(x)) > 90
        )

    def test_choice_of_layers(self, ao):
        def kinds(result):
            return [type(module.weight).__name__ for module in result]

        model, int8 = (
            nn.Sequential(nn.Embedding(4, 8), nn.Linear(8, 8), nn.Linear(8, 8)),
            ao.Int8WeightOnlyConfig(**QUIET),
        )
        assert kinds(quantized(ao, model, int8)) == ["Parameter", "Int8Tensor", "Int8Tensor"]
        assert kinds(quantized(ao, model, int8, filter_fn=lambda _, name: name == "2"))[1:] == [
            "Parameter",
            "Int8Tensor",
        ]
        result = quantized(
            ao, model, ao.FqnToConfig({"0": ao.IntxWeightOnlyConfig(), "1": int8}), filter_fn=None
        )
        assert kinds(result) == ["IntxUnpackedToInt8Tensor", "Int8Tensor", "Parameter"]
        assert sqnr(model(torch.arange(4)), result(torch.arange(4))) > 30

    def test_state_dict(self, ao):
        result, file, x = (
            quantized(ao, layer(), ao.Int8WeightOnlyConfig(**QUIET)),
            io.BytesIO(),
            torch.randn(5, 32),
        )
        torch.save(result.state_dict(), file)
        loaded = layer()
        loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue())), assign=True)
        assert torch.equal(loaded(x), result(x))

    def test_refuses_what_is_not_a_config(self, ao):
        with pytest.raises(AssertionError, match="Passing a generic Callable to `quantize_` is no longer"):
            ao.quantize_(layer(), print)
