"""Bias correction takes the mean error of each quantized layer out of its bias."""

import copy

import pytest
import torch
import torch.ao.nn.quantized as nnq
import torch.ao.quantization as tq
from torch import nn
from torch.ao.quantization import _correct_bias

from qtest import instantiate_backend_tests
from qtest.catalog.defects.passes.corrections import (
    arm_bias_correction_ignored,
    bias_correction_linear_rank,
    qnnpack_bias_correction_ignored,
)
from qtest.defects import known
from qtest.suites.passes.cases import cases

pytestmark = pytest.mark.flow("eager", "numeric_suite")


def quantize_coarsely(*layers, shape):
    """Two-bit weights and inputs far from zero, so that each layer has a large mean error.

    Linear layers need 32 inputs or more, or their multiplier is too large for oneDNN on Arm.
    """
    model = nn.Sequential(tq.QuantStub(), nn.Sequential(*layers), tq.DeQuantStub()).eval()
    model.qconfig = tq.QConfig(
        tq.default_observer, tq.default_weight_observer.with_args(quant_min=-2, quant_max=1)
    )
    data = [(torch.rand(shape) * spread + 1, None) for spread in (1, 4, 2)]
    wide = [(factor * x, None) for x, _ in data for factor in (-3, 3)]  # So that no output saturates.
    return model.requires_grad_(False), tq.quantize(model, tq.default_eval_fn, [wide]), data


def mean_error(float_layer, quantized_layer, inputs):
    error = quantized_layer(inputs).dequantize() - float_layer(inputs.dequantize())
    channels = -1 if isinstance(float_layer, nn.Linear) else 1
    return error.movedim(channels, 0).flatten(1).mean(1)


@instantiate_backend_tests
class TestBiasCorrection:
    @cases(
        "make, shape",
        linear=(lambda: nn.Linear(32, 4), (40, 32)),
        linear_on_rank_3=(lambda: nn.Linear(32, 4), (8, 5, 32)),
        conv=(lambda: nn.Conv2d(4, 6, 3, padding=1, groups=2), (2, 4, 5, 7)),
    )
    @cases("batches", all_batches=None, two_batches=2)
    def test_bias_loses_the_mean_error(self, make, shape, batches):
        model, quantized, data = quantize_coarsely(make(), shape=shape)
        float_layer, layer = model[1][0], quantized[1][0]
        inputs = quantized[0](torch.cat([x for x, _ in data[:batches]]))
        error = mean_error(float_layer, layer, inputs)
        with known(bias_correction_linear_rank, when=len(shape) == 3):
            _correct_bias.bias_correction(model, quantized, data, neval_batches=batches)
        torch.testing.assert_close(layer.bias(), float_layer.bias - error)
        left = mean_error(float_layer, layer, inputs)
        ignored = qnnpack_bias_correction_ignored, arm_bias_correction_ignored
        with known(*ignored, instead=lambda: torch.testing.assert_close(left, error)):
            assert left.abs().max() < layer.scale / 2, "the mean error remains"

    def test_each_layer_is_measured_after_those_before_it_are_corrected(self):
        model, quantized, data = quantize_coarsely(
            nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 4), shape=(40, 32)
        )
        first, _, second = quantized[1]
        uncorrected = nnq.Linear.from_float(tq.prepare(copy.deepcopy(model))[1][2])
        uncorrected.scale, uncorrected.zero_point = second.scale, second.zero_point
        _correct_bias.bias_correction(model, quantized, data)
        inputs = torch.cat([first(quantized[0](x)) for x, _ in data]).relu()
        expected = model[1][2].bias - mean_error(model[1][2], uncorrected, inputs)
        torch.testing.assert_close(second.bias(), expected)

    def test_only_target_modules_with_a_bias_change(self, backend):
        layers = nn.Conv2d(2, 8, 1), nn.Flatten(), nn.Linear(32, 32, bias=False), nn.Linear(32, 4)
        model, quantized, data = quantize_coarsely(*layers, shape=(9, 2, 2, 2))
        conv, _, unbiased, linear = quantized[1]
        _correct_bias.bias_correction(model, quantized, data, target_modules={nnq.Linear})
        assert torch.equal(conv.bias(), layers[0].bias)
        assert (unbiased.bias() is None) == (backend.engine != "qnnpack")  # QNNPACK stores zeros for no bias.
        assert not torch.equal(linear.bias(), layers[3].bias)

    def test_logger_averages_batches_until_cleared(self):
        logger = _correct_bias.MeanShadowLogger()
        for values, means in [([1.0, 2.0, 9.0], (4, -8)), ([7.0], (7, -14)), ([1.0, 2.0], (1.5, -3))]:
            for value in values:
                logger(
                    torch.quantize_per_tensor(torch.tensor([value]), 1, 0, torch.quint8),
                    torch.tensor([-2 * value]),
                )
            assert (logger.stats["quantized"], logger.stats["float"]) == means
            logger.clear()
            assert logger.stats == {"quantized": None, "float": None}

    def test_helpers(self):
        assert [_correct_bias.parent_child_names(name) for name in ("a", "a.b.c")] == [
            ("", "a"),
            ("a.b", "c"),
        ]
        linear = nn.Linear(1, 1)
        assert (_correct_bias.get_param(linear, "bias"), _correct_bias.get_param(linear, "b")) == (
            linear.bias,
            None,
        )
