"""PT2E's observers and fake quantizers by default, with rare options, in scripts and from old states."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from qtest import instantiate_parametrized_tests, parametrize
from qtest.reference import observers as reference
from qtest.reference.blocks import PER_ROW
from qtest.reference.integer_schemes import Affine, integer_range
from qtest.suites.passes.cases import cases, drifting_batches
from qtest.suites.passes.pt2e.estimates import assert_follows, assert_qparams, observed

pytestmark = [pytest.mark.torchao, pytest.mark.flow("pt2e")]

RANGE_OBSERVERS = [
    f"{average}{channels}MinMaxObserver"
    for average in ("", "MovingAverage")
    for channels in ("", "PerChannel")
]
SETTINGS = "dtype qscheme quant_min quant_max is_dynamic reduce_range ch_axis averaging_constant bins eps"


def settings(module):
    inner = getattr(module, "activation_post_process", None)
    own = {name: getattr(module, name, None) for name in SETTINGS.split()}
    state = {name: (value.dtype, value.tolist()) for name, value in module.state_dict().items()}
    return type(module).__name__, own, state, inner and settings(inner)


@instantiate_parametrized_tests
class TestPT2EObserverOptions:
    @pytest.mark.flow("eager")
    @parametrize("module", ["observer", "fake_quantize"], name_fn=str)
    def test_defaults_are_those_of_torch(self, tools, module):
        """torchao took these classes and presets over under the same names."""
        ours, theirs = getattr(tools, module), getattr(torch.ao.quantization, module)
        classes = [*RANGE_OBSERVERS, "HistogramObserver", "PlaceholderObserver", "NoopObserver"]
        classes += [
            "RecordingObserver",
            "ReuseInputObserver",
            "FakeQuantize",
            "FusedMovingAvgObsFakeQuantize",
        ]
        names = [name for name in vars(ours) if name in classes or "default_" in name or "range_neg" in name]
        names = [name for name in names if hasattr(theirs, name)]
        assert len(names) > 15
        for name in names:
            assert settings(getattr(ours, name)()) == settings(getattr(theirs, name)()), name
        fixed = settings(tools.FixedQParamsObserver(0.5, 1))
        assert fixed == settings(torch.ao.quantization.FixedQParamsObserver(0.5, 1))

    def test_ranges_of_each_dtype(self, tools):
        def limits(dtype, *given, **options):
            named = dict(zip(("quant_min", "quant_max"), given, strict=False))
            observer = tools.MinMaxObserver(dtype, **named, **options)
            return observer.quant_min, observer.quant_max

        assert limits(torch.int32) == limits(torch.qint32) == integer_range("int32")
        assert limits(torch.int8, -128, 127, reduce_range=True) == (-64, 63)
        for dtype, *widest in [
            (torch.int8, -128, 127),
            (torch.int32, -(2**31), 2**31 - 1),
            (torch.int8, -1, 0),
        ]:
            assert limits(dtype, *widest) == tuple(widest)
        for dtype, *refused in [
            (torch.int8, -128, 128),
            (torch.int32, -(2**31), 2**31),
            (torch.int8, -5, -1),
            (torch.uint8, 0, 0),
        ]:
            with pytest.raises(AssertionError):
                limits(dtype, *refused)
        assert limits(torch.uint8, 3) == (0, 255)

    @parametrize("name", [*RANGE_OBSERVERS, "HistogramObserver"], name_fn=str)
    def test_symmetric_in_a_given_range(self, tools, name):
        qscheme = torch.per_channel_symmetric if "Channel" in name else torch.per_tensor_symmetric
        observer = getattr(tools, name)(dtype=torch.uint8, qscheme=qscheme, quant_min=0, quant_max=14)
        with pytest.warns(UserWarning, match="must run observer"):
            assert_qparams(observer, 1, 0)
        scale, zero_point = observed(observer, [torch.linspace(-7, 3, 9999)[None]]).calculate_qparams()
        assert scale.tolist() == [pytest.approx(1, abs=0.01)] and zero_point.tolist() == [7]
        assert "min_val=" in repr(observer)
        getattr(tools, name)(dtype=torch.qint8, qscheme=qscheme, reduce_range=True)
        if name != "HistogramObserver":
            with pytest.raises(NotImplementedError, match="Cannot reduce range"):
                getattr(tools, name)(qscheme=qscheme, reduce_range=True)

    @parametrize("name", RANGE_OBSERVERS, name_fn=str)
    def test_one_channel_is_tracked_over_batches(self, tools, name):
        batches = [torch.tensor([[-1.0, 2]]), torch.tensor([[0.0, 1]])]
        observer, moved = observed(getattr(tools, name)(), batches), 0.01 * ("Average" in name)
        assert [observer.min_val.item(), observer.max_val.item()] == pytest.approx([moved - 1, 2 - moved])

    def test_one_limit_alone_is_ignored(self, tools):
        for limit in ({"quant_min": 0}, {"quant_max": 9}):
            module = tools.FakeQuantize(**limit)
            assert (module.quant_min, module.quant_max) == (0, 255)

    def test_determine_qparams_of_a_tensor(self, tools):
        from torchao.quantization.pt2e.utils import determine_qparams

        def determined(low, high, qscheme, dtype=torch.uint8, least=0):
            span, eps = torch.tensor([low, high], dtype=torch.float32), torch.tensor([2.0**-8])
            scale, zero_point = determine_qparams(*span, least, least + 14, dtype, eps, True, qscheme)
            assert scale.shape == zero_point.shape == (1,) and zero_point.dtype is torch.int64
            return scale.item(), zero_point.item()

        assert determined(-1, 6, torch.per_tensor_affine, torch.int8, -7) == (0.5, -5)
        assert determined(-7, 3, torch.per_tensor_symmetric) == (1, 7)
        assert determined(-3, 7, torch.per_tensor_symmetric, torch.int8, -7) == (1, 0)
        assert determined(0, 0, torch.per_tensor_affine) == (2**-8, 0)
        assert determined(2, 9, torch.per_channel_affine_float_qparams) == (0.5, -4)
        assert determined(2, 2, torch.per_channel_affine_float_qparams) == (1, -2)
        with pytest.warns(UserWarning, match="must run observer"):
            assert determined(np.inf, -np.inf, torch.per_tensor_affine) == (1, 0)
        with pytest.raises(AssertionError, match="should be less than"):
            determined(1, 0, torch.per_tensor_affine)

    def test_the_error_of_a_clipped_histogram(self, tools):
        observer = observed(
            tools.HistogramObserver(bins=700), [4 * torch.rand(5000) - 1, torch.tensor([-1.0, 3])]
        )
        for first, last in [(0, 699), (100, 699), (3, 60), (40, 500)]:
            expected = reference.histogram_error(
                observer.histogram.double().numpy(), 4 / 700, first, last, 256
            )
            assert observer._compute_quantization_error(first, last) == pytest.approx(expected, rel=2e-3)

    def test_a_spec_needs_an_ordered_range_and_a_positive_axis(self, tools):
        from torchao.quantization.pt2e.quantizer import QuantizationSpec

        assert QuantizationSpec(torch.int8, tools.MinMaxObserver, 3, 3, ch_axis=0).quant_max == 3
        for options in ({"quant_min": 4, "quant_max": 3}, {"ch_axis": -1}):
            with pytest.raises(ValueError):
                QuantizationSpec(torch.int8, tools.MinMaxObserver, **options)

    def test_a_histogram_moves_each_count_to_the_bin_that_holds_it(self, tools):
        observer = observed(tools.HistogramObserver(bins=4), [torch.tensor([0.0, 1.5, 1.5, 2.5, 4])])
        for batch, counts in [([4.0], [1, 2, 1, 2]), ([8.0], [3, 3, 0, 1]), ([-4.0], [1, 3, 3, 1])]:
            observer(torch.tensor(batch))
            assert_allclose(observer.histogram, counts, atol=0.1)
        with pytest.warns(UserWarning, match="inf"):
            assert observed(observer, [torch.tensor([torch.inf])]).histogram.sum() == 8

    @cases(
        "name, version, stored, expected",
        no_eps=("MinMaxObserver", 1, {"min_val": -1.0, "max_val": 2.0}, {"min_val": -1, "eps": [2**-23]}),
        own_eps=("MinMaxObserver", 2, {"min_val": -1.0, "max_val": 2.0, "eps": [0.5]}, {"eps": [0.5]}),
        channels=(
            "PerChannelMinMaxObserver",
            3,
            {"min_val": [1.0], "max_val": [2.0], "eps": [0.5]},
            {"max_val": [2]},
        ),
        unused_histogram=(
            "HistogramObserver",
            2,
            {"min_val": [], "max_val": [], "eps": [0.5], "histogram": [0.0] * 2048},
            {"min_val": np.inf, "max_val": -np.inf},
        ),
    )
    def test_a_state_of_each_version_loads(self, tools, name, version, stored, expected):
        observer = getattr(tools, name)(eps=0.25)
        state = observer.state_dict()
        state.clear()
        state.update({key: torch.tensor(value) for key, value in stored.items()})
        state._metadata[""]["version"] = version
        observer.load_state_dict(state)
        assert {key: getattr(observer, key).tolist() for key in expected} == expected

    @parametrize("name", ["PerChannelMinMaxObserver", "HistogramObserver", "FakeQuantize"], name_fn=str)
    def test_a_missing_key_is_reported(self, tools, name):
        module = getattr(tools, name)()
        state = module.state_dict()
        del state[key := "scale" if name == "FakeQuantize" else "max_val"]
        assert key in module.load_state_dict(state, strict=False).missing_keys

    def test_only_the_state_of_observers_is_taken(self, tools):
        model = nn.ModuleDict({"activation_post_process": tools.MinMaxObserver(), "layer": nn.Linear(1, 1)})
        state = tools.observer.get_observer_state_dict(model)
        assert {key.partition(".")[0] for key in state} == {"activation_post_process"}
        script = torch.jit.script(
            nn.ModuleDict({"observer": tools.MinMaxObserver(), "layer": nn.Linear(1, 1)})
        )
        assert {key.partition(".")[0] for key in tools.observer.get_observer_state_dict(script)} == {
            "observer"
        }
        assert state._metadata["activation_post_process"]["version"] == 3

    def test_a_compute_dtype_is_the_older_way_to_ask_for_dynamic(self, tools):
        with pytest.warns(UserWarning, match="is_dynamic"):
            assert "dtype=torch.float32" in repr(tools.PlaceholderObserver(compute_dtype=torch.quint8))

    def test_a_script_can_be_switched(self, tools):
        script = torch.jit.script(tools.FakeQuantize(tools.MinMaxObserver, 0, 15))
        assert not script.apply(tools.disable_fake_quant).fake_quant_enabled and script.observer_enabled
        assert not script.apply(tools.disable_observer).observer_enabled
        assert script.apply(tools.enable_observer).apply(tools.enable_fake_quant).fake_quant_enabled
        assert script.observer_enabled and tools.disable_observer(torch.jit.script(nn.ReLU())) is None

    @parametrize("name", ["FakeQuantize", "FusedMovingAvgObsFakeQuantize", "Learnable"], name_fn=str)
    def test_a_fake_quantizer_keeps_to_its_dtype_and_symmetry(self, tools, name):
        kind = getattr(tools, name, tools.learnable_fake_quantize.LearnableFakeQuantize)
        observer = tools.MovingAverageMinMaxObserver.with_args(dtype=torch.int8)
        module = kind(observer, -128, 127, qscheme=torch.per_tensor_symmetric)
        assert module(torch.tensor([-128.0, 3.2])).tolist() == pytest.approx([-128, 3], abs=0.51)
        assert module.zero_point == 0 and module.ch_axis == -1 and "quant_min=-128" in repr(module)
        for limits in [(-129, 127), (-128, 128), (5, 4)]:
            with pytest.raises(AssertionError):
                kind(observer, *limits)

    def test_defaults_of_the_fake_quantizers_that_torch_lacks(self, tools):
        learnable = tools.learnable_fake_quantize.LearnableFakeQuantize(tools.MinMaxObserver)
        assert (learnable.quant_min, learnable.quant_max, learnable.dtype) == (0, 255, torch.quint8)
        assert learnable.scale is learnable.zero_point is None and not learnable.learning_enabled
        affine = tools.fake_quantize.default_affine_fake_quant()
        assert (affine.scale, affine.zero_point, affine.zero_point.dtype) == (1, 0, torch.int32)
        assert affine.block_size is None and not affine.is_dynamic
        affine.disable_observer()
        assert affine(torch.tensor([2.3, -1, 300])).tolist() == [2, 0, 255]
        assert [
            kind(custom_op_name="mine").custom_op for kind in (tools.PlaceholderObserver, tools.NoopObserver)
        ] == ["mine"] * 2

    def test_learning_can_start_before_any_data(self, tools):
        learnable = tools.learnable_fake_quantize
        module = learnable.LearnableFakeQuantize(tools.MinMaxObserver).apply(learnable.enable_range_learning)
        module(torch.tensor([-1.0, 254]))
        module(torch.tensor([1000.0]))
        assert_qparams(module, 1, 1)
        assert module.scale.requires_grad and module.zero_point.requires_grad and module.learning_enabled == 1
        module.scale.data.neg_(), module.zero_point.data.fill_(300)
        assert_qparams(module.apply(learnable.disable_range_learning), 2**-23, 255)
        assert not module.scale.requires_grad and not module.zero_point.requires_grad

    def test_a_late_argument_yields_to_a_given_one(self, tools):
        factory = tools.PerChannelMinMaxObserver.with_callable_args(ch_axis=lambda: 1)
        assert (factory().ch_axis, factory(ch_axis=2).ch_axis) == (1, 2)


@instantiate_parametrized_tests
class TestPT2EAffineOptions:
    @pytest.fixture
    def affine(self):
        from torchao.quantization.pt2e import _affine_quantization

        return _affine_quantization

    @parametrize("mapping", ["SYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR", "ASYMMETRIC"], name_fn=str)
    def test_round_trip_in_each_dtype(self, affine, mapping):
        x, block = torch.randn(2, 4, 6), (1, 2, 3)
        x[0, :2, :3], x[1, 2:, 3:] = 0, x[1, 2:, 3:].abs()
        signed = ["int8", "int16"]
        for name in signed if "NO_" in mapping else [*signed, *(f"uint{bits}" for bits in range(1, 9))]:
            dtype = getattr(torch, name)
            grid = affine._choose_qparams_affine(x, mapping, block, dtype)
            restored = affine.dequantize_affine(
                affine.quantize_affine(x, block, *grid, dtype), block, *grid, dtype
            )
            assert_follows(restored, Affine(*integer_range(name), block, mapping, 2.0**-23), x)
        assert affine._get_and_check_qmin_qmax(torch.int32, None, None) == integer_range("int32")

    def test_without_a_zero_point(self, affine):
        x, scale, none = 30 * torch.randn(3, 8), torch.tensor([0.5, 0.25, 2]), affine.ZeroPointDomain.NONE
        grid = (1, 8), scale, None
        codes = affine.quantize_affine(x, *grid, torch.int8, zero_point_domain=none)
        restored = affine.dequantize_affine(codes, *grid, torch.int8, zero_point_domain=none)
        assert_follows(restored, Affine(block=PER_ROW, static=(scale[:, None].numpy(), 0)), x)
        assert (
            affine._choose_qparams_affine(x, "ASYMMETRIC", (1, 8), torch.int8, zero_point_domain="NONE")[1]
            is None
        )
        for dtype in (torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz):
            codes, most = (
                affine.quantize_affine(x, *grid, dtype, zero_point_domain=None),
                torch.finfo(dtype).max,
            )
            expected = (x / scale[:, None]).clamp(-most, most).to(dtype).float() * scale[:, None]
            assert torch.equal(
                affine.dequantize_affine(codes, *grid, dtype, zero_point_domain=None), expected
            )

    @parametrize("kind", ["MinMax", "MovingAverageMinMax"], name_fn=str)
    def test_an_observer_passes_its_options_on(self, affine, kind):
        from torchao.quantization import PerGroup

        make, batches = getattr(affine, f"AffineQuantized{kind}Observer"), drifting_batches(3, 8)
        options = {"eps": 0.04, "scale_dtype": torch.float64, "zero_point_dtype": torch.int16}
        observer = observed(make(affine.MappingType.ASYMMETRIC, torch.uint8, PerGroup(4), **options), batches)
        groups = [batch.view(6, 4) for batch in batches]
        span = reference.tracked_range(groups, 0, 0.01 if "Average" in kind else None)
        scale, zero_point = observer.calculate_qparams()
        assert (scale.shape, scale.dtype, zero_point.dtype) == ((3, 2), torch.float64, torch.int16)
        assert_qparams(observer, *reference.affine_qparams(*span, 0, 255, 0.04), slack=1)
        assert not getattr(observer, "is_dynamic", False) and observer.original_dtype is torch.float32
