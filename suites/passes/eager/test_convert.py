"""`convert`, and the functions that run a whole eager flow in one call."""

import copy

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq
from torch.ao.nn import quantized as nnq
from torch.nn.utils import parametrize as parametrizations

from qtest import instantiate_backend_tests, instantiate_parametrized_tests
from qtest.graph import eager, qconfigs
from qtest.graph.assertions import assert_agree, assert_preserves_float
from qtest.graph.cases import SHAPES, narrowing_batches
from qtest.graph.stages import calibrate
from qtest.suites.passes import by_hand
from qtest.suites.passes.cases import cases
from qtest.suites.passes.eager.parts import configured, leaves, observed_names, stubbed
from qtest.suites.passes.inputs import rows

pytestmark = pytest.mark.flow("eager")

CONVERTED = "Quantize DeQuantize QuantizedLinear"


def calibrated(*layers, qconfig=None):
    prepared = tq.prepare(stubbed(nn.Sequential(*layers), qconfig).eval())
    prepared(rows())
    return prepared


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight


class Scaled(nn.Module):
    def __init__(self, note):
        super().__init__()
        self.note = note

    def forward(self, x):
        return x * 3


class ObservedScaled(Scaled):
    @classmethod
    def from_float(cls, module):
        return configured(cls(module.note), module.qconfig)


class QuantizedScaled(Scaled):
    @classmethod
    def from_observed(cls, module):
        return cls((module.note, module.activation_post_process.calculate_qparams()))


@instantiate_backend_tests
class TestQuantizeEager:
    @cases("inplace", copy=False, in_place=True)
    def test_quantize_in_one_call(self, inplace):
        linear, batches = nn.Linear(4, 6), narrowing_batches(16, 4)
        stepwise, model = eager.static(nn.Sequential(linear).eval(), batches), stubbed(nn.Sequential(linear))
        result = tq.quantize(model, calibrate, [batches], inplace=inplace)
        assert (leaves(result), result is model, result.training) == (CONVERTED, inplace, False)
        assert_preserves_float(stepwise.lowered, result, batches[0])

    @cases("inplace", copy=False, in_place=True)
    def test_quantize_qat_in_one_call(self, inplace):
        def train(prepared, x):
            assert prepared.training and hasattr(prepared.module[0], "weight_fake_quant")
            prepared(x)

        model, x = stubbed(nn.Sequential(nn.Linear(4, 6)), qconfigs.qat()).eval(), rows()
        original = copy.deepcopy(model)
        result = tq.quantize_qat(model, train, [x], inplace=inplace)
        assert (leaves(result), result is model) == (CONVERTED, inplace)
        assert_agree(original, result, (x,), 25)

    @cases("flow, qconfig", static=(tq.quantize, qconfigs.static), qat=(tq.quantize_qat, qconfigs.qat))
    def test_one_call_copies_by_default(self, flow, qconfig):
        model = stubbed(nn.Linear(4, 6), qconfig())
        assert leaves(flow(model, calibrate, [[(rows(),)]])) == CONVERTED
        assert leaves(model) == "QuantStub DeQuantStub Linear"

    @cases("rank", linear=0, conv=2)
    def test_weights_are_observed_again_by_default(self, rank):
        qconfig = qconfigs.qat()._replace(weight=tq.default_weight_fake_quant.with_args(averaging_constant=1))
        layer = nn.Conv2d(4, 6, 1) if rank else nn.Linear(4, 6)
        (trained,) = tq.prepare_qat(configured(nn.Sequential(layer), qconfig))
        trained(torch.randn(SHAPES[rank]))
        trained.weight.data *= 2
        lowered = getattr(nnq, type(layer).__name__).from_float(trained)
        torch.testing.assert_close(lowered.weight().dequantize(), by_hand.snap_weight(2 * layer.weight))

    def test_mapping_chooses_what_is_converted(self):
        only_stubs = {tq.QuantStub: nnq.Quantize, tq.DeQuantStub: nnq.DeQuantize}
        assert leaves(tq.convert(calibrated(nn.Linear(4, 6)), only_stubs)) == "Quantize DeQuantize Linear"
        result = tq.quantize(stubbed(nn.Linear(4, 6)), calibrate, [[(rows(),)]], only_stubs)
        assert leaves(result) == "Quantize DeQuantize Linear"

    def test_convert_cleans_up_unless_told_not_to(self):
        prepared = calibrated(nn.Linear(4, 6), nn.ELU())
        bare, kept = tq.convert(prepared, mapping={}), tq.convert(prepared, mapping={}, remove_qconfig=False)
        assert not observed_names(bare) and not any(hasattr(module, "qconfig") for module in bare.modules())
        assert observed_names(kept) == observed_names(prepared) and kept.qconfig
        assert_preserves_float(prepared, bare, (rows(),))
        assert tq.convert(prepared, inplace=True) is prepared

    def test_module_without_a_qconfig_stays_float(self):
        last = nn.Linear(6, 3)
        last.qconfig = None
        model = configured(nn.Sequential(tq.QuantStub(), nn.Linear(4, 6), tq.DeQuantStub(), last)).eval()
        x = rows()
        result = tq.quantize(model, calibrate, [[(x,)]])
        assert leaves(result) == "Quantize QuantizedLinear DeQuantize Linear"
        assert_agree(model, result, (x,), 22)

    def test_hooks_move_to_the_quantized_module(self):
        linear, calls = nn.Linear(4, 6), []
        linear.register_forward_pre_hook(
            lambda module, inputs: calls.append(("before", inputs[0].is_quantized))
        )
        linear.register_forward_hook(
            lambda module, inputs, output: calls.append(("after", output.is_quantized))
        )
        tq.convert(calibrated(linear))(rows())
        assert calls == [("before", False), ("after", False), ("before", True), ("after", True)]

    def test_parametrized_weight_is_quantized_as_it_is_used(self):
        linear = nn.Linear(4, 6)
        parametrizations.register_parametrization(linear, "weight", Doubled())
        result = tq.convert(calibrated(linear, qconfig=qconfigs.static(per_channel=False)))
        torch.testing.assert_close(result.module[0].weight().dequantize(), by_hand.snap_weight(linear.weight))

    def test_weights_keep_to_a_narrow_range(self):
        linear = nn.Linear(4, 6)
        for observer in (tq.default_weight_observer, tq.default_per_channel_weight_observer):
            qconfig = qconfigs.static()._replace(
                weight=observer.with_args(quant_min=-7, quant_max=7, eps=1e-9)
            )
            linear.weight.data[0, :2] = torch.tensor([-9.0, 9.0])
            stored = tq.convert(calibrated(linear, qconfig=qconfig)).module[0].weight().int_repr()
            assert (int(stored.min()), int(stored.max())) == (-7, 7)

    def test_precomputed_weight_scale_is_kept_on_request(self):
        qconfig = qconfigs.qat()._replace(weight=tq.default_weight_fake_quant.with_args(averaging_constant=1))
        prepared = tq.prepare_qat(stubbed(nn.Sequential(nn.Linear(4, 6)), qconfig))
        prepared(rows())
        trained = float(prepared.module[0].weight_fake_quant.scale)
        prepared.module[0].weight.data /= 2
        converted = [tq.convert(prepared, use_precomputed_fake_quant=keep) for keep in (True, False)]
        assert [model.module[0].weight().q_scale() for model in converted] == pytest.approx(
            [trained, trained / 2]
        )

    def test_reference_modules_round_their_weights(self):
        linear, x = nn.Linear(4, 6), rows()
        reference = tq.convert(
            calibrated(linear, qconfig=qconfigs.static(per_channel=False)), is_reference=True
        )
        assert leaves(reference) == "Quantize DeQuantize QuantizedLinear(Reference)"
        assert_preserves_float(by_hand.with_snapped_weights(linear), reference.module, (x,))

    def test_custom_module(self):
        model, x = configured(nn.Sequential(Scaled("kept")), tq.default_qconfig).eval(), rows()
        to_observed = {"float_to_observed_custom_module_class": {Scaled: ObservedScaled}}
        to_quantized = {"observed_to_quantized_custom_module_class": {ObservedScaled: QuantizedScaled}}
        prepared = tq.prepare(model, prepare_custom_config_dict=to_observed)
        prepared(x)
        note, grid = tq.convert(prepared, convert_custom_config_dict=to_quantized)[0].note
        assert note == "kept"
        by_hand.assert_on_grid(*grid, x * 3, levels=127)

    @cases(
        "conv, message",
        circular=(
            lambda: nn.Conv1d(4, 4, 3, padding_mode="circular"),
            "'padding_mode' circular is not supported",
        ),
        reflecting_3d=(
            lambda: nn.Conv3d(4, 4, 3, padding_mode="reflect"),
            "does not support reflection padding",
        ),
    )
    def test_padding_that_has_no_kernel_is_refused(self, conv, message):
        with pytest.raises((ValueError, AssertionError), match=message):
            tq.convert(tq.prepare(stubbed(conv()).eval()))


@instantiate_parametrized_tests
class TestQuantizeEagerSwap:
    def test_users_module_converts_without_the_newer_argument_and_keeps_one_of_each_hook(self):
        model = configured(nn.Sequential(Scaled("kept"), nn.ReLU()), tq.default_qconfig)
        for layer in model:
            layer.register_forward_hook(lambda module, inputs, output: output + 1)
        tq.propagate_qconfig_(model)
        result = tq.convert(model, {Scaled: ObservedScaled})
        assert (type(result[0]), result(torch.tensor(1.0))) == (ObservedScaled, 5)

    def test_custom_module_keeps_its_hooks(self):
        model = nn.Sequential(configured(ObservedScaled("kept"), tq.default_qconfig))
        model[0].activation_post_process = tq.FixedQParamsObserver(1, 0)
        model[0].register_forward_hook(lambda module, inputs, output: output + 1)
        to_quantized = {"observed_to_quantized_custom_module_class": {ObservedScaled: QuantizedScaled}}
        assert tq.convert(model, convert_custom_config_dict=to_quantized)(1) == 4
