"""PT2E's own observers and fake quantizers, against the references that torch's are held to."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from qtest import instantiate_parametrized_tests, parametrize
from qtest.reference import fake_quantize
from qtest.reference import observers as reference
from qtest.reference.blocks import PER_ROW, PER_TENSOR
from qtest.reference.integer_schemes import Affine, Offset
from qtest.suites.passes.cases import cases, drifting_batches
from qtest.suites.passes.pt2e.estimates import assert_follows, assert_qparams, observed

pytestmark = [pytest.mark.torchao, pytest.mark.flow("pt2e")]

each_range_observer = cases(
    "name, options, axis, averaging",
    min_max=("MinMaxObserver", {}, None, None),
    average=("MovingAverageMinMaxObserver", {}, None, 0.01),
    own_average=("MovingAverageMinMaxObserver", {"averaging_constant": 0.3}, None, 0.3),
    rows=("PerChannelMinMaxObserver", {}, 0, None),
    last_axis=("PerChannelMinMaxObserver", {"ch_axis": 2}, 2, None),
    average_rows=("MovingAveragePerChannelMinMaxObserver", {}, 0, 0.01),
    average_columns=(
        "MovingAveragePerChannelMinMaxObserver",
        {"ch_axis": 1, "averaging_constant": 0.3},
        1,
        0.3,
    ),
)
RANGES = [
    ({}, 0, 255),
    ({"dtype": torch.int8}, -128, 127),
    ({"dtype": torch.qint8, "reduce_range": True}, -64, 63),
    ({"dtype": torch.uint8, "reduce_range": True}, 0, 127),
    ({"dtype": torch.int8, "quant_min": -8, "quant_max": 7}, -8, 7),
    ({"dtype": torch.uint8, "quant_min": 0, "quant_max": 15, "reduce_range": True}, 0, 7),
    ({"dtype": torch.int16}, -(2**15), 2**15 - 1),
    ({"dtype": torch.uint16}, 0, 2**16 - 1),
    ({"dtype": torch.quint4x2}, 0, 15),
]


@instantiate_parametrized_tests
class TestPT2EObservers:
    @each_range_observer
    def test_affine(self, tools, name, options, axis, averaging):
        batches = drifting_batches(3, 4, 5)
        low, high = reference.tracked_range(batches, axis, averaging)
        for more, least, most in RANGES:
            observer = observed(getattr(tools, name)(**options, **more), [*batches, torch.ones(0, 4, 5)])
            scale, _ = reference.affine_qparams(low, high, least, most)
            assert_qparams(observer, scale, least - np.minimum(low, 0) / scale, slack=0.51)

    @each_range_observer
    def test_symmetric(self, tools, name, options, axis, averaging):
        qscheme = torch.per_tensor_symmetric if axis is None else torch.per_channel_symmetric
        for sign, (more, least, most), middle in [
            (1, RANGES[0], 128),
            (-1, RANGES[1], 0),
            (1, RANGES[7], 2**15),
        ]:
            batches = [sign * batch for batch in drifting_batches(3, 4, 5)]
            observer = observed(getattr(tools, name)(qscheme=qscheme, **options, **more), batches)
            low, high = reference.tracked_range(batches, axis, averaging)
            assert_qparams(observer, reference.symmetric_scale(low, high, least, most), middle)

    @each_range_observer
    def test_ranges_that_are_flat_missing_or_reset(self, tools, name, options, axis, averaging):
        observer = getattr(tools, name)(**options, eps=0.125)
        with pytest.warns(UserWarning, match="must run observer"):
            assert_qparams(observer, 1, 0)
        assert_qparams(observed(observer, [torch.zeros(2, 2, 2)]), 0.125, 0)
        for value, zero_point in [(510.0, 0), (-510.0, 255)]:
            observer.reset_min_max_vals()
            assert_qparams(observed(observer, [torch.full((2, 2, 2), value)]), 2, zero_point)

    def test_float_zero_points(self, tools):
        batches = [batch + 20 for batch in drifting_batches(3, 4)]
        observer = observed(tools.observer.default_float_qparams_observer(), batches)
        assert_qparams(observer, *reference.float_qparams(*reference.tracked_range(batches, 0), 0, 255))

    @parametrize("name", ["MinMaxObserver", "PerChannelMinMaxObserver", "HistogramObserver"], name_fn=str)
    def test_state(self, tools, name):
        saved, loaded = (nn.ModuleDict({"activation_post_process": getattr(tools, name)()}) for _ in range(2))
        observed(saved.activation_post_process, drifting_batches(3, 4))
        expected = saved.activation_post_process.calculate_qparams()
        tools.observer.load_observer_state_dict(loaded, tools.observer.get_observer_state_dict(saved))
        assert_qparams(loaded.activation_post_process, *expected)
        fresh = getattr(tools, name)()
        fresh.load_state_dict(saved.activation_post_process.state_dict())
        assert_qparams(fresh, *expected)

    def test_histogram_keeps_every_value_in_its_place_as_the_range_grows(self, tools):
        batches = drifting_batches(4000)
        observer = observed(tools.HistogramObserver(bins=32), [torch.ones(1), *batches, torch.ones(0)])
        values = np.concatenate([[1], *batches])
        assert (observer.min_val, observer.max_val) == (values.min(), values.max())
        counts, _ = np.histogram(values, 32)
        assert_allclose(observer.histogram.cumsum(0), counts.cumsum(), atol=0.01 * len(values))
        assert float(observer.histogram.sum()) == pytest.approx(len(values), abs=1)

    @cases("centre, width", right=(150, 9.0), left=(380, 7.0), both=(230, 11.0))
    def test_histogram_clips_while_the_error_falls(self, tools, centre, width):
        edges = np.linspace(-4, 4, 513)
        counts = np.rint(3e4 * np.exp(-np.abs(np.arange(512) - centre) / width))
        observer = observed(tools.HistogramObserver(bins=512), [torch.tensor([-4.0, 4])])
        observer.histogram.copy_(torch.from_numpy(counts))
        first, last = reference.histogram_clip(counts, levels=256)
        assert last - first < 450
        assert_qparams(observer, *reference.affine_qparams(edges[first], edges[last + 1], 0, 255))

    @parametrize("sign", [1, -1], name_fn=lambda sign: "above" if sign > 0 else "below")
    def test_histogram_leaves_out_infinities(self, tools, sign):
        with pytest.warns(UserWarning, match="inf"):
            observer = observed(tools.HistogramObserver(), [torch.tensor([-1, 2, sign * torch.inf])])
        assert (observer.min_val, observer.max_val, observer.histogram.sum()) == (-1, 2, 2)

    def test_observers_that_measure_nothing(self, tools):
        x = torch.randn(3)
        assert_qparams(observed(tools.FixedQParamsObserver(0.25, 3), [x]), 0.25, 3)
        recording = observed(tools.RecordingObserver(), [x, -x])
        assert torch.equal(torch.stack(recording.get_tensor_value()), torch.stack([x, -x]))
        for observer in (
            recording,
            tools.PlaceholderObserver(),
            tools.NoopObserver(),
            tools.ReuseInputObserver(),
        ):
            with pytest.raises(Exception, match="should not be called"):
                observed(observer, [x]).calculate_qparams()

    def test_factories_bind_arguments_early_or_late(self, tools):
        axes = iter([1, 2])
        factory = tools.PerChannelMinMaxObserver.with_args(dtype=torch.int8).with_callable_args(
            ch_axis=lambda: next(axes)
        )
        made = [factory(), factory.with_args(eps=0.5)()]
        assert [(each.dtype, each.ch_axis) for each in made] == [(torch.int8, 1), (torch.int8, 2)] and made[
            1
        ].eps == 0.5

    @cases(
        "name, options",
        channels_in_one_range=("MinMaxObserver", {"qscheme": torch.per_channel_affine}),
        one_range_for_channels=("PerChannelMinMaxObserver", {"qscheme": torch.per_tensor_affine}),
        histogram_of_channels=("HistogramObserver", {"qscheme": torch.per_channel_affine}),
        reduced_symmetric=("MinMaxObserver", {"qscheme": torch.per_tensor_symmetric, "reduce_range": True}),
        range_without_zero=("MinMaxObserver", {"quant_min": 1, "quant_max": 5}),
        empty_range=("MinMaxObserver", {"quant_min": 0, "quant_max": 0}),
        float_dtype=("MinMaxObserver", {"dtype": torch.float32}),
        dynamic_average=("MovingAverageMinMaxObserver", {"is_dynamic": True}),
        dynamic_channels=("PerChannelMinMaxObserver", {"is_dynamic": True}),
        dynamic_histogram=("HistogramObserver", {"is_dynamic": True}),
    )
    def test_refuses(self, tools, name, options):
        with pytest.raises((AssertionError, NotImplementedError)):
            getattr(tools, name)(**options)

    @cases("name, axis", tensor=("MinMaxObserver", {}), channels=("PerChannelMinMaxObserver", {"axis": 0}))
    def test_qparams_as_a_dict(self, tools, name, axis):
        from torchao.quantization.pt2e.utils import get_qparam_dict

        observer = observed(getattr(tools, name)(quant_min=0, quant_max=15), [torch.tensor([[-1.0, 6.5]])])
        grid = {"scale": 0.5, "zero_point": 2, "quant_min": 0, "quant_max": 15}
        assert get_qparam_dict(observer) == {
            "qscheme": observer.qscheme,
            "dtype": torch.quint8,
            **grid,
            **axis,
        }

    @parametrize("scheme", ["affine", "symmetric"], name_fn=str)
    def test_determine_qparams(self, tools, scheme):
        from torchao.quantization.pt2e.utils import determine_qparams

        low, high, eps = torch.tensor([-1.0, 2]), torch.tensor([3.0, 5]), torch.tensor([1e-7])
        found = determine_qparams(
            low, high, 0, 255, torch.uint8, eps, False, getattr(torch, f"per_channel_{scheme}")
        )
        expected = reference.affine_qparams(low.numpy(), high.numpy(), 0, 255)
        if scheme == "symmetric":
            expected = reference.symmetric_scale(low.numpy(), high.numpy(), 0, 255), [128, 128]
        assert_allclose(found, expected, rtol=1e-6)


def assert_fake_quantizes(module, x, scale, zero_point, low, high):
    """Forwards and backwards, on values far from any boundary between two steps."""
    x = ((x / scale).round() + 0.25).mul(scale).requires_grad_()
    output = module(x)
    expected, inside = fake_quantize.forward(x.detach().numpy(), scale.numpy(), zero_point.numpy(), low, high)
    assert_allclose(output.detach(), expected, rtol=1e-5)
    assert_allclose(torch.autograd.grad(output.sum(), x, retain_graph=True)[0], inside, atol=1e-6)
    assert inside.any() and not inside.all()
    return x.detach().numpy(), output


@instantiate_parametrized_tests
class TestPT2EFakeQuantize:
    @parametrize("kind", ["FakeQuantize", "FusedMovingAvgObsFakeQuantize"], name_fn=str)
    @cases("axis", tensor=None, channels=0)
    def test_switches_state_and_gradient(self, tools, kind, axis):
        observer = (
            tools.MovingAverageMinMaxObserver if axis is None else tools.MovingAveragePerChannelMinMaxObserver
        )
        make, batches = (
            getattr(tools, kind).with_args(observer=observer, quant_min=0, quant_max=15),
            drifting_batches(3, 40),
        )
        module = observed(make().apply(tools.disable_fake_quant), batches)
        scale, _ = reference.affine_qparams(*reference.tracked_range(batches, axis, 0.01), 0, 15)
        assert_allclose(module.calculate_qparams()[0], scale, rtol=1e-5)
        module.apply(tools.enable_fake_quant)(batches[0])
        loaded = make()
        loaded.load_state_dict(module.apply(tools.disable_observer).state_dict())
        grid = loaded.scale.view(-1, 1).clone(), loaded.zero_point.view(-1, 1).clone()
        assert torch.equal(loaded.scale, module.scale)
        assert_fake_quantizes(loaded, 2 * batches[0], *grid, 0, 15)
        loaded.apply(tools.enable_observer)(100 * batches[0])
        assert (loaded.scale > module.scale).all()

    def test_fixed(self, tools):
        module = tools.FixedQParamsFakeQuantize(
            tools.FixedQParamsObserver.with_args(scale=0.25, zero_point=3)
        )
        assert_qparams(module, 0.25, 3)
        assert_fake_quantizes(module, torch.linspace(-9, 9, 40), torch.tensor(0.25), torch.tensor(3), 0, 255)

    @parametrize("scaled", [False, True])
    @cases("axis", tensor=None, channels=0)
    def test_learnable(self, tools, axis, scaled):
        from torchao.quantization.pt2e import learnable_fake_quantize as learnable

        observer, batches = (
            tools.MinMaxObserver if axis is None else tools.PerChannelMinMaxObserver,
            drifting_batches(3, 40),
        )
        module = learnable.LearnableFakeQuantize(observer, 0, 15, *[True] * scaled)
        module.disable_fake_quant()
        observed(module, batches).enable_fake_quant()
        assert_qparams(module, *reference.affine_qparams(*reference.tracked_range(batches, axis), 0, 15))
        assert not module.scale.requires_grad and not module.zero_point.requires_grad
        grid = [
            each.view(-1, 1) for each in module.apply(learnable.enable_range_learning).calculate_qparams()
        ]
        x, output = assert_fake_quantizes(module, 2 * batches[2], *grid, 0, 15)
        output.sum().backward()
        derivatives = fake_quantize.derivatives(x, *(each.numpy() for each in grid), 0, 15)[1:]
        for parameter, derivative in zip((module.scale, module.zero_point), derivatives, strict=True):
            expected = derivative.sum(None if axis is None else 1) / ((x.size * 15) ** 0.5 if scaled else 1)
            assert_allclose(parameter.grad, expected, rtol=1e-4, atol=1e-4)
        module.enable_observer()
        assert (
            not module.learning_enabled
            and not module.scale.requires_grad
            and not module.zero_point.requires_grad
        )

    @cases(
        "name, scheme",
        tensor=("default_affine_fake_quant", Affine(0, 255, PER_TENSOR, "ASYMMETRIC")),
        groups=("default_groupwise_fake_quant", Affine(block=(128,))),
        rows=("default_affine_per_axis_fake_quant", Affine(block=PER_ROW)),
    )
    def test_affine(self, tools, name, scheme):
        module, x = getattr(tools.fake_quantize, name)(), torch.randn(3, 256)
        assert_follows(module(x), scheme, x)
        module(x / 2)
        module.disable_observer()
        module(2 * x)
        assert_follows(module(x), scheme, x)
        module.disable_fake_quant()
        assert torch.equal(module(x), x)


@instantiate_parametrized_tests
class TestPT2EAffineObservers:
    @pytest.fixture
    def affine(self):
        from torchao.quantization.pt2e import _affine_quantization

        return _affine_quantization

    @parametrize("mapping", ["SYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR", "ASYMMETRIC"], name_fn=str)
    @cases("averaging", extremes=None, average=0.25)
    def test_qparams(self, affine, mapping, averaging):
        from torchao.quantization import PerAxis

        kind, options = affine.AffineQuantizedMinMaxObserver, {"quant_min": -8, "quant_max": 7}
        if averaging:
            kind, options["averaging_constant"] = affine.AffineQuantizedMovingAverageMinMaxObserver, averaging
        observer, batches = (
            kind(affine.MappingType[mapping], torch.int8, PerAxis(0), **options),
            drifting_batches(3, 9),
        )
        observed(observer, [*batches, torch.ones(0, 9)])
        span = reference.tracked_range(batches, 0, averaging)
        assert_qparams(observer, *Affine(-8, 7, mapping=mapping).qparams_for_range(*span, "float32"))

    @cases(
        "domain, scheme", integer=("INT", Affine(0, 15, (4,), "ASYMMETRIC")), offset=("FLOAT", Offset((4,)))
    )
    def test_round_trip(self, affine, domain, scheme):
        x, block, options = torch.randn(3, 8), (1, 4), {"zero_point_domain": domain}
        qparams = affine._choose_qparams_affine(
            x, "ASYMMETRIC", block, torch.uint8, 0, 15, preserve_zero=domain == "INT", **options
        )
        codes = affine._quantize_affine(x, block, *qparams, torch.uint8, 0, 15, **options)
        assert_follows(
            affine._dequantize_affine(codes, block, *qparams, torch.uint8, 0, 15, **options), scheme, x
        )
