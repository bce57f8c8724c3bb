"""Observers that track a least and a greatest value, and the parameters that they choose from them."""

import pytest
import torch
import torch.ao.quantization as tq
from numpy.testing import assert_allclose, assert_array_equal
from torch.ao.quantization.utils import determine_qparams

from qtest import instantiate_parametrized_tests
from qtest.reference import observers as reference
from qtest.suites.passes.cases import cases, drifting_batches

pytestmark = pytest.mark.flow("eager")

MinMax, Averaging = tq.MinMaxObserver, tq.MovingAverageMinMaxObserver
PerChannel, AveragingPerChannel = tq.PerChannelMinMaxObserver, tq.MovingAveragePerChannelMinMaxObserver

each_range_observer = cases(
    "make, axis, averaging",
    min_max=(MinMax, None, None),
    moving_average=(Averaging.with_args(averaging_constant=0.3), None, 0.3),
    moving_average_default=(Averaging, None, 0.01),
    moving_average_dynamic=(Averaging.with_args(averaging_constant=1, is_dynamic=True), None, 1),
    per_channel=(PerChannel, 0, None),
    per_channel_axis_2=(PerChannel.with_args(ch_axis=2), 2, None),
    per_channel_last_axis=(PerChannel.with_args(ch_axis=-1), -1, None),
    per_channel_average=(AveragingPerChannel.with_args(averaging_constant=0.6, ch_axis=1), 1, 0.6),
    per_channel_average_default=(AveragingPerChannel, 0, 0.01),
)
each_grid = cases(
    "options, quant_min, quant_max, midpoint",
    quint8=({}, 0, 255, 128),
    qint8=({"dtype": torch.qint8}, -128, 127, 0),
    qint8_reduced=({"dtype": torch.qint8, "reduce_range": True}, -64, 63, 0),
    uint8=({"dtype": torch.uint8}, 0, 255, 128),
    int8=({"dtype": torch.int8}, -128, 127, 0),
    int16=({"dtype": torch.int16}, -32768, 32767, 0),
    uint16=({"dtype": torch.uint16}, 0, 65535, 32768),
    custom_unsigned=({"quant_min": 0, "quant_max": 31}, 0, 31, 15),
    custom_signed=({"dtype": torch.qint8, "quant_min": -8, "quant_max": 7}, -8, 7, 0),
    custom_reduced=(
        {"dtype": torch.qint8, "quant_min": -20, "quant_max": 41, "reduce_range": True},
        -10,
        20,
        0,
    ),
    custom_lopsided=({"quant_min": -4, "quant_max": 27}, -4, 27, 11),
)
# Straddling zero either way, above it, below it, and too narrow to resolve.
RANGES = torch.tensor([[-1.3, 5.9], [-7.1, 0.6], [2.0, 3.7], [-4.3, -1.0], [0.0, 0.0]])
LOW, HIGH = RANGES.double().numpy().T


def calibrated(observer, batches):
    for batch in batches:
        assert observer(batch) is batch
    return observer


def chosen_for_ranges(kind, symmetric, **options):
    """The scale and zero point for each of ``RANGES``, from one observer or from one for each."""
    if issubclass(kind, PerChannel):
        qscheme = torch.per_channel_symmetric if symmetric else torch.per_channel_affine
        return calibrated(kind(qscheme=qscheme, **options), [RANGES]).calculate_qparams()
    qscheme = torch.per_tensor_symmetric if symmetric else torch.per_tensor_affine
    chosen = [calibrated(kind(qscheme=qscheme, **options), [row]).calculate_qparams() for row in RANGES]
    return [torch.cat(column) for column in zip(*chosen, strict=True)]


@instantiate_parametrized_tests
class TestObserver:
    @each_range_observer
    def test_range_after_each_batch(self, make, axis, averaging):
        observer, batches = make(), drifting_batches(2, 3, 4, 5)
        for seen, batch in enumerate(batches, start=1):
            calibrated(observer, [batch, torch.empty(0)])
            low, high = reference.tracked_range(batches[:seen], axis, averaging)
            assert_allclose(observer.min_val.reshape(-1), low, atol=1e-5)
            assert_allclose(observer.max_val.reshape(-1), high, atol=1e-5)
        assert f"min_val={observer.min_val}, max_val={observer.max_val}" in repr(observer)

    @each_range_observer
    def test_reset_forgets_earlier_batches(self, make, axis, averaging):
        *earlier, last = drifting_batches(2, 3, 4, 5)
        observer = calibrated(make(), earlier)
        observer.reset_min_max_vals()
        observer(last)
        assert_allclose(observer.min_val.reshape(-1), reference.by_channel(last, axis).min(1))
        assert_allclose(observer.max_val.reshape(-1), reference.by_channel(last, axis).max(1))

    @each_range_observer
    def test_statistics_are_float32_without_gradients(self, make, axis, averaging):
        batches = [batch.double().requires_grad_() for batch in drifting_batches(2, 3, 4, 5)]
        observer = calibrated(make(), batches)
        assert (observer.max_val.dtype, observer.max_val.requires_grad) == (torch.float32, False)

    @each_range_observer
    def test_unused_observer_warns_and_chooses_identity(self, make, axis, averaging):
        with pytest.warns(UserWarning, match="must run observer before calling calculate_qparams"):
            assert [value.tolist() for value in make().calculate_qparams()] == [[1.0], [0]]

    @each_grid
    def test_affine_qparams(self, options, quant_min, quant_max, midpoint):
        expected_scale, expected_zero_point = reference.affine_qparams(LOW, HIGH, quant_min, quant_max)
        for kind in (MinMax, Averaging, PerChannel, AveragingPerChannel):
            scale, zero_point = chosen_for_ranges(kind, symmetric=False, **options)
            assert_allclose(scale, expected_scale, rtol=1e-6, err_msg=kind.__name__)
            assert_array_equal(zero_point, expected_zero_point, err_msg=kind.__name__)

    @each_grid
    def test_symmetric_qparams(self, options, quant_min, quant_max, midpoint):
        expected_scale = reference.symmetric_scale(LOW, HIGH, quant_min, quant_max, eps=2**-20)
        for kind in (MinMax, Averaging, PerChannel, AveragingPerChannel):
            scale, zero_point = chosen_for_ranges(kind, symmetric=True, eps=2**-20, **options)
            assert_allclose(scale, expected_scale, rtol=1e-6, err_msg=kind.__name__)
            assert_array_equal(zero_point, midpoint, err_msg=kind.__name__)

    @cases("dtype, quant_max", quint8=(torch.quint8, 255), quint4x2=(torch.quint4x2, 15))
    def test_float_qparams(self, dtype, quant_max):
        observer = PerChannel(dtype=dtype, qscheme=torch.per_channel_affine_float_qparams)
        chosen = calibrated(observer, [RANGES]).calculate_qparams()
        assert_allclose(torch.stack(chosen), reference.float_qparams(LOW, HIGH, 0, quant_max), rtol=1e-6)

    @cases("make, axis, averaging", per_channel=(PerChannel, 0, None), average=(AveragingPerChannel, 0, 0.01))
    def test_range_of_a_single_channel(self, make, axis, averaging):
        batches = drifting_batches(1, 9)
        observer = calibrated(make(), batches)
        assert_allclose(
            [observer.min_val, observer.max_val], reference.tracked_range(batches, axis, averaging), rtol=1e-5
        )
        observer.reset_min_max_vals()
        assert observer.min_val.shape == observer.max_val.shape == (0,)

    def test_float_qparams_need_a_scale_above_the_least(self):
        options = {"qscheme": torch.per_channel_affine_float_qparams, "quant_min": -2, "quant_max": 6}
        ranges = torch.tensor([[1.0, 3.0], [1.0, 5.0]])
        assert calibrated(PerChannel(eps=0.25, **options), [ranges]).calculate_qparams()[0].tolist() == [
            1,
            0.5,
        ]
        scale, _ = determine_qparams(
            *ranges.T, dtype=torch.qint8, eps=torch.tensor(0.25), has_customized_qrange=True, **options
        )
        assert scale.tolist() == [1, 0.5]

    def test_full_range_is_not_deprecated(self, recwarn):
        assert not MinMax().reduce_range and not recwarn

    def test_reduced_range_is_deprecated_and_uses_seven_bits(self):
        with pytest.warns(UserWarning, match="use quant_min and quant_max to specify the range"):
            chosen = chosen_for_ranges(MinMax, symmetric=False, reduce_range=True)
        assert_allclose(torch.stack(chosen), reference.affine_qparams(LOW, HIGH, 0, 127), rtol=1e-6)

    def test_half_a_custom_range_is_ignored(self):
        for observer in (MinMax(quant_min=-3), MinMax(quant_max=3)):
            assert (observer.quant_min, observer.quant_max) == (0, 255)

    @cases("kind", min_max=MinMax, average=Averaging, per_channel=PerChannel, histogram=tq.HistogramObserver)
    def test_scripted_observer_chooses_the_same(self, kind):
        batches = drifting_batches(3, 4)
        scripted, eager = calibrated(torch.jit.script(kind()), batches), calibrated(kind(), batches)
        torch.testing.assert_close(scripted.state_dict(), eager.state_dict())
        if kind is not tq.HistogramObserver:  # Its search is slow in the TorchScript interpreter.
            torch.testing.assert_close(scripted.calculate_qparams(), eager.calculate_qparams())

    @cases(
        "make, error, message",
        per_tensor_scheme=(
            MinMax.with_args(qscheme=torch.per_channel_affine),
            NotImplementedError,
            "^MinMax",
        ),
        average_scheme=(
            Averaging.with_args(qscheme=torch.per_channel_affine),
            NotImplementedError,
            "^Moving",
        ),
        channel_scheme=(PerChannel.with_args(qscheme=torch.per_tensor_affine), NotImplementedError, "^PerCh"),
        channel_average_scheme=(
            AveragingPerChannel.with_args(qscheme=torch.per_tensor_affine),
            NotImplementedError,
            "^MovingAveragePerChannelMinMaxObserver's qscheme only support",
        ),
        dynamic_average=(Averaging.with_args(is_dynamic=True), NotImplementedError, "constant of 0.01"),
        dynamic_channel=(PerChannel.with_args(is_dynamic=True), NotImplementedError, "^PerChannel.*dynamic"),
        dynamic_channel_average=(
            AveragingPerChannel.with_args(is_dynamic=True),
            NotImplementedError,
            "^MovingAveragePerChannel.*dynamic",
        ),
        reduced_symmetric=(
            MinMax.with_args(qscheme=torch.per_tensor_symmetric, reduce_range=True),
            NotImplementedError,
            "Cannot reduce range for symmetric",
        ),
        reduced_symmetric_channel=(
            PerChannel.with_args(qscheme=torch.per_channel_symmetric, reduce_range=True),
            NotImplementedError,
            "Cannot reduce range for symmetric",
        ),
        dtype=(MinMax.with_args(dtype=torch.float64), AssertionError, "only works for .* data type"),
        range_above_zero=(MinMax.with_args(quant_min=1, quant_max=9), AssertionError, "must include 0"),
        range_below_zero=(MinMax.with_args(quant_min=-9, quant_max=-1), AssertionError, "must include 0"),
        empty_range=(MinMax.with_args(quant_min=0, quant_max=0), AssertionError, "strictly less than"),
        wide_int8=(
            MinMax.with_args(dtype=torch.qint8, quant_min=-128, quant_max=128),
            AssertionError,
            "=256",
        ),
        wide_int32=(
            MinMax.with_args(dtype=torch.int32, quant_min=0, quant_max=2**32),
            AssertionError,
            "=4294",
        ),
        no_reset=(lambda: tq.HistogramObserver().reset_min_max_vals(), NotImplementedError, "Cannot reset"),
        method_range=(lambda: MinMax()._validate_qmin_qmax(1, 9), AssertionError, "must include 0"),
        method_empty_range=(lambda: MinMax()._validate_qmin_qmax(0, 0), AssertionError, "strictly less"),
    )
    def test_refuses(self, make, error, message):
        with pytest.raises(error, match=message):
            make()

    @cases("kind", per_tensor=MinMax, per_channel=PerChannel)
    def test_refuses_an_inverted_range(self, kind):
        observer = calibrated(kind(), [RANGES])
        observer.min_val.view(-1)[0] = 6.0
        with pytest.raises(AssertionError, match="should be less than max"):
            observer.calculate_qparams()


@instantiate_parametrized_tests
class TestUtils:
    """``determine_qparams`` is a second copy of the observers' arithmetic."""

    @staticmethod
    def determine(low, high, quant_min, quant_max, dtype=torch.quint8, custom=False, **options):
        eps = torch.tensor([reference.FLOAT32_EPS])
        return determine_qparams(low, high, quant_min, quant_max, dtype, eps, custom, **options)

    def test_determine_affine_qparams(self):
        expected = reference.affine_qparams(LOW, HIGH, -8, 7)
        assert_allclose(torch.stack(self.determine(*RANGES.T, -8, 7)), expected, rtol=1e-6)
        singly = [self.determine(low, high, -8, 7) for low, high in RANGES]
        assert_allclose(torch.stack([torch.cat(pair) for pair in singly]).T, expected, rtol=1e-6)
        assert [value.dtype for value in singly[0]] == [torch.float64, torch.int64]

    @cases(
        "grid, midpoint",
        unsigned=((0, 255, torch.quint8, False), 128),
        custom=((-4, 27, torch.uint8, True), 11),
        signed=((-128, 127, torch.qint8, False), 0),
    )
    def test_determine_symmetric_qparams(self, grid, midpoint):
        scale, zero_point = self.determine(*RANGES.T, *grid, qscheme=torch.per_channel_symmetric)
        assert_allclose(scale, reference.symmetric_scale(LOW, HIGH, *grid[:2]), rtol=1e-6)
        assert_array_equal(zero_point, midpoint)
        single = self.determine(*RANGES[1], *grid, qscheme=torch.per_tensor_symmetric)
        assert [value.tolist() for value in single] == [[scale[1]], [midpoint]]

    def test_determine_float_qparams(self):
        low, high = torch.tensor([-3.0, 2.0]), torch.tensor([4.5, 2.0])
        chosen = self.determine(low, high, -5, 10, qscheme=torch.per_channel_affine_float_qparams)
        assert [value.tolist() for value in chosen] == [[0.5, 1.0], [6, -2]]
        single = self.determine(low[0], high[0], -5, 10, qscheme=torch.per_channel_affine_float_qparams)
        assert [value.tolist() for value in single] == [[0.5], [6]]

    def test_determine_qparams_without_data(self):
        with pytest.warns(UserWarning, match="must run observer"):
            chosen = self.determine(torch.empty(0), torch.ones(1), 0, 255)
        assert [value.tolist() for value in chosen] == [[1.0], [0]]
