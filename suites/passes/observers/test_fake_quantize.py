"""Fake-quantize modules: the grid that they round to, their switches and their gradients."""

import numpy as np
import pytest
import torch
import torch.ao.quantization as tq
from numpy.testing import assert_allclose, assert_array_equal
from torch.ao.quantization._learnable_fake_quantize import _LearnableFakeQuantize as Learnable

from qtest import instantiate_backend_tests, instantiate_parametrized_tests
from qtest.reference import observers as reference
from qtest.suites.passes.cases import cases, drifting_batches

pytestmark = pytest.mark.flow("eager")

Plain, Fused = tq.FakeQuantize, tq.FusedMovingAvgObsFakeQuantize
Averaging, AveragingPerChannel = tq.MovingAverageMinMaxObserver, tq.MovingAveragePerChannelMinMaxObserver
SIGNED = {"dtype": torch.qint8, "quant_min": -20, "quant_max": 43, "averaging_constant": 0.4}

each_affine_module = cases(
    "make, axis",
    plain=(Plain.with_args(**SIGNED), None),
    plain_per_channel=(Plain.with_args(observer=AveragingPerChannel, ch_axis=1, **SIGNED), 1),
    fused=(Fused.with_args(**SIGNED), None),
    fused_per_channel=(Fused.with_args(observer=AveragingPerChannel, **SIGNED), 0),
    learnable=(Learnable.with_args(observer=Averaging, **SIGNED), None),
    learnable_per_channel=(
        Learnable.with_args(observer=AveragingPerChannel, ch_axis=1, channel_len=3, **SIGNED),
        1,
    ),
)


def assert_on_nearest_step(actual, x, scale, zero_point, quant_min, quant_max, axis=None):
    """Holds whichever way a near tie was rounded, so it needs no tolerance of a whole step."""
    __tracebackhide__ = True
    scale, zero_point = np.reshape(scale, (-1, 1)), np.reshape(zero_point, (-1, 1))
    steps = reference.by_channel(actual.detach(), axis) / scale + zero_point
    exact = np.clip(reference.by_channel(x.detach(), axis) / scale + zero_point, quant_min, quant_max)
    assert_allclose(steps, np.rint(steps), atol=1e-3, err_msg="not on the grid")
    assert_allclose(steps, exact, atol=0.501, err_msg="not the nearest step")


@instantiate_backend_tests
class TestObserver:
    @each_affine_module
    def test_fake_quantize_follows_its_observer(self, make, axis):
        module, batches = make(), drifting_batches(2, 3, 20)
        for seen, batch in enumerate(batches, start=1):
            expected = reference.affine_qparams(*reference.tracked_range(batches[:seen], axis, 0.4), -20, 43)
            assert_on_nearest_step(module(batch), batch, *expected, -20, 43, axis)
            assert_allclose(torch.stack(module.calculate_qparams()), expected, rtol=1e-5)

    @each_affine_module
    def test_frozen_observer_keeps_its_grid(self, make, axis):
        module, (first, second, third, _) = make(), drifting_batches(2, 3, 20)
        module(first)
        module.apply(tq.disable_observer)
        frozen = reference.affine_qparams(*reference.tracked_range([first], axis), -20, 43)
        assert_on_nearest_step(module(second), second, *frozen, -20, 43, axis)
        module.apply(tq.enable_observer)
        thawed = reference.affine_qparams(*reference.tracked_range([first, third], axis, 0.4), -20, 43)
        assert_on_nearest_step(module(third), third, *thawed, -20, 43, axis)

    @each_affine_module
    def test_disabled_rounding_still_observes(self, make, axis):
        module, batches = make().apply(tq.disable_fake_quant), drifting_batches(2, 3, 20)
        for batch in batches[:-1]:
            assert torch.equal(module(batch), batch)
        module.apply(tq.enable_fake_quant)
        expected = reference.affine_qparams(*reference.tracked_range(batches, axis, 0.4), -20, 43)
        assert_on_nearest_step(module(batches[-1]), batches[-1], *expected, -20, 43, axis)

    @cases("make", plain=Plain, fused=Fused, learnable=Learnable.with_args(observer=Averaging))
    def test_gradient_passes_only_inside_the_range(self, make):
        module = make()
        module(torch.tensor([-1.0, 3.0]))
        module.disable_observer()
        x = torch.tensor([-1.2, -0.9, 0.3, 2.9, 3.2], requires_grad=True)
        module(x).backward(torch.arange(1.0, 6.0))
        assert x.grad.tolist() == [0, 2, 3, 4, 0]

    def test_symmetric_fused_module_rounds_about_zero(self):
        """The kernel fits each side on its own: -128 steps to the least value, or 127 to the greatest."""
        module, x = tq.default_fused_per_channel_wt_fake_quant(), torch.tensor([[-6.4, 1.02], [-1.03, 12.7]])
        assert_on_nearest_step(module(x), x, [0.05, 0.1], 0, -128, 127, axis=0)

    def test_embedding_module_keeps_a_fractional_zero_point(self):
        module, x = tq.default_embedding_fake_quant_4bit(), torch.tensor([[1.1, 2.0, 4.1], [-3.3, 0.0, 2.7]])
        assert_on_nearest_step(module(x), x, [0.2, 0.4], [-5.5, 8.25], 0, 15, axis=0)

    def test_fixed_module_ignores_its_input_range(self):
        observer = tq.FixedQParamsObserver.with_args(scale=0.125, zero_point=9, quant_max=40)
        module = tq.FixedQParamsFakeQuantize(observer)
        for batch in drifting_batches(30):
            assert_on_nearest_step(module(batch), batch, 0.125, 9, 0, 40)
        assert [value.tolist() for value in module.calculate_qparams()] == [[0.125], [9]]

    @cases("scaled, factor", plain=(False, 1.0), grad_scaling=(True, (4 * 15) ** -0.5))
    def test_learnable_gradients(self, scaled, factor):
        module = Learnable(Averaging, 0, 15, scale=0.5, zero_point=3.0, use_grad_scaling=scaled)
        x = torch.tensor([-4.0, 0.6, 2.4, 9.0])
        assert module.enable_param_learning()(x).tolist() == [-1.5, 0.5, 2.5, 6.0]
        module(x).backward(torch.tensor([1.0, 2.0, 3.0, 4.0]))
        # Clipped values contribute their bound less the zero point, the others their rounding error.
        assert float(module.scale.grad) == pytest.approx(
            factor * (-3 + 2 * -0.2 + 3 * 0.2 + 4 * 12), rel=1e-5
        )
        assert float(module.zero_point.grad) == pytest.approx(factor * -0.5 * (1 + 4), rel=1e-5)

    def test_learnable_symmetric_module_pins_its_zero_point(self):
        options = {"dtype": torch.qint8, "qscheme": torch.per_channel_symmetric, "channel_len": 2}
        module = Learnable(AveragingPerChannel, -8, 7, scale=0.5, zero_point=3.0, **options)
        x = torch.tensor([[-9.0, 0.6], [2.4, 9.0]])
        assert module.enable_param_learning()(x).tolist() == [[-4.0, 0.5], [2.5, 3.5]]

    @cases("kind", plain=Plain, fused=Fused)
    def test_scripted_module_obeys_the_switches(self, kind):
        model, x = torch.jit.script(torch.nn.Sequential(kind())), torch.tensor([-1.0, 0.123, 3.0])
        expected = reference.affine_qparams(-1, 3, 0, 255)
        assert_on_nearest_step(model(x), x, *expected, 0, 255)
        model.apply(tq.disable_observer).apply(tq.disable_fake_quant)
        assert torch.equal(model(9 * x), 9 * x)
        assert_on_nearest_step(model.apply(tq.enable_fake_quant)(9 * x), 9 * x, *expected, 0, 255)
        assert model.apply(tq.enable_observer)(9 * x).max() > 3.1


@instantiate_parametrized_tests
class TestObserverSettings:
    def test_learnable_modes(self):
        module = Learnable(Averaging, 0, 15)

        def switches():
            flags = module.static_enabled, module.fake_quant_enabled, module.learning_enabled
            return [int(flag) for flag in flags]

        assert (switches(), module.bitwidth, module.ch_axis) == ([1, 1, 0], 4, -1)
        assert [value.tolist() for value in module.calculate_qparams()] == [[1.0], [0]]
        for enter, expected in [
            (module.enable_static_observation, [1, 0, 0]),
            (module.enable_param_learning, [0, 1, 1]),
            (module.enable_static_estimate, [1, 1, 0]),
        ]:
            enter()
            assert switches() == expected
            assert module.scale.requires_grad == module.zero_point.requires_grad == expected[2]

    def test_learned_qparams_are_made_valid(self, capsys):
        module = Learnable(AveragingPerChannel, 0, 15, channel_len=3)
        module.scale.data, module.zero_point.data = torch.tensor([[-1, 0.5, 2], [-2, 6.7, 40]])
        scale, zero_point = module.calculate_qparams()
        assert_array_equal(scale, [reference.FLOAT32_EPS, 0.5, 2])
        assert (zero_point.tolist(), zero_point.dtype) == ([0, 7, 15], torch.int64)
        module.scale.data[1] = -3
        module.enable_param_learning()(torch.ones(3, 1))
        assert module.scale[1] == reference.FLOAT32_EPS
        module.observe_quant_params()
        assert f"Scale: {module.scale.detach()}\n_LearnableFakeQuantize Zero Point" in capsys.readouterr().out

    @cases(
        "make, ch_axis",
        plain=(Plain, -1),
        fused=(Fused, -1),
        per_channel=(Plain.with_args(observer=AveragingPerChannel, ch_axis=2), 2),
    )
    def test_new_module_is_an_enabled_identity_grid(self, make, ch_axis):
        module = make()
        assert (module.scale.tolist(), module.zero_point.tolist(), module.ch_axis) == ([1.0], [0], ch_axis)
        assert (module.quant_min, module.quant_max, module.is_dynamic) == (0, 255, False)
        assert module.observer_enabled == module.fake_quant_enabled == 1
        assert "fake_quant_enabled=tensor([1]" in repr(module) and "quant_min=0, quant_max=255" in repr(
            module
        )

    def test_half_a_range_is_ignored_and_dynamic_reaches_the_observer(self):
        module = Plain(quant_min=3, is_dynamic=True, averaging_constant=1)
        assert (module.quant_min, module.quant_max, module.activation_post_process.is_dynamic) == (
            0,
            255,
            True,
        )

    def test_factory_belongs_to_the_public_module(self):
        assert Plain.with_args(quant_min=0).__module__ == "torch.ao.quantization.fake_quantize"

    def test_learnable_module_of_one_channel_and_fifteen_levels(self):
        module = Learnable(AveragingPerChannel, -7, 7, channel_len=1, dtype=torch.qint8)
        assert (module.scale.shape, module.dtype, module.bitwidth) == ((1,), torch.qint8, 3)

    def test_fixed_module_shows_its_grid(self):
        assert "zero_point=tensor([128]" in repr(tq.default_fixed_qparams_range_neg1to1_fake_quant())

    @cases(
        "make, message",
        inverted=(Plain.with_args(quant_min=5, quant_max=4), "quant_min must be less than or equal"),
        below_dtype=(Plain.with_args(quant_min=-1, quant_max=4), "quant_min out of bound"),
        above_dtype=(Plain.with_args(quant_min=0, quant_max=256), "quant_max out of bound"),
        above_observer_dtype=(
            Plain.with_args(observer=Averaging.with_args(dtype=torch.qint8), quant_min=0, quant_max=128),
            "quant_max out of bound",
        ),
        scheme=(
            Plain.with_args(observer=tq.FixedQParamsObserver.with_args(scale=1, zero_point=0, qscheme=None)),
            "Only per channel and per tensor",
        ),
        fused_observer=(Fused.with_args(observer=tq.MinMaxObserver), "only works with MovingAverage"),
        fixed_observer=(lambda: tq.FixedQParamsFakeQuantize(Averaging), "must be a FixedQParamsObserver"),
        fixed_per_channel=(
            lambda: tq.FixedQParamsFakeQuantize(
                tq.FixedQParamsObserver.with_args(scale=1, zero_point=0, qscheme=torch.per_channel_affine)
            ),
            "Only per tensor quantization is supported",
        ),
        learnable_empty=(lambda: Learnable(Averaging, 0, 0), "quant_min must be strictly less"),
        learnable_channels=(lambda: Learnable(Averaging, channel_len=0), "must be a positive integer"),
        learnable_below=(lambda: Learnable(Averaging, -1, 9), "quant_min out of bound"),
        learnable_above=(lambda: Learnable(Averaging, 0, 256), "quant_max out of bound"),
    )
    def test_fake_quantize_refuses(self, make, message):
        with pytest.raises(AssertionError, match=message):
            make()
