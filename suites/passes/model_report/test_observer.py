"""The observer that collects statistics for every detector."""

from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.ao.quantization.fx._model_report.model_report_observer import ModelReportObserver

from qtest import instantiate_parametrized_tests, parametrize
from qtest.catalog.defects.passes.model_report import model_report_percentile_axis
from qtest.defects import known
from qtest.reference.observers import by_channel, tracked_range
from qtest.suites.passes.cases import cases, drifting_batches

pytestmark = pytest.mark.flow("model_report")


def observing(batches, **options):
    observer = ModelReportObserver(**options)
    for batch in batches:
        assert observer(batch) is batch
    return observer


@instantiate_parametrized_tests
class TestModelReportObserver:
    def test_ranges(self):
        batches = [batch.double().requires_grad_() for batch in drifting_batches(2, 3, 20)]
        observer, values = observing(batches), [batch.detach().numpy() for batch in batches]
        average = np.mean([np.ptp(batch) for batch in values])
        assert observer.num_batches_tracked == 4 and not observer.max_val.requires_grad
        assert (observer.epoch_activation_min, observer.epoch_activation_max) == (
            np.min(values),
            np.max(values),
        )
        assert_allclose(observer.average_batch_activation_range, average, rtol=1e-5)
        assert_allclose(observer.get_batch_to_epoch_ratio(), average / np.ptp(values), rtol=1e-5)
        assert_allclose(torch.stack([observer.min_val, observer.max_val]), tracked_range(values, axis=1))

    @parametrize("axis", [0, 1, 2])
    @cases("options, rank", default=({}, 0.9), median=({"comp_percentile": 0.5}, 0.5))
    def test_ratio_of_maximum_to_percentile(self, axis, options, rank):
        batches = [batch.abs() + 0.1 for batch in drifting_batches(4, 6, 8)]
        channels = np.array([by_channel(batch, axis) for batch in batches])

        def assert_ranks_within(rows):
            rows = np.sort(rows)
            expected = np.mean(rows[..., -1] / rows[..., int(rank * (rows.shape[-1] - 1))], axis=0)
            actual = observing(batches, ch_axis=axis, **options).average_percentile_ratio
            assert_allclose(actual, expected, rtol=1e-5)

        across_channels = partial(assert_ranks_within, channels.swapaxes(1, 2))
        with known(
            model_report_percentile_axis, when=axis != 1, instead=across_channels if axis == 0 else None
        ):
            assert_ranks_within(channels)

    def test_constant_and_zero_channels(self):
        """Zeros say nothing about outliers, so a batch of them is left out of the average."""
        first = [[0, 0, 0], [0, 0, 0], [5, 5, 5], [1, 2, 8], [-4, -2, 0]]
        second = [[0, 0, 0], [1, 2, 6], [1, 1, 3], [1, 2, 4], [-4, -2, -1]]
        observer = observing([torch.tensor(rows).T for rows in (first, second)], comp_percentile=0.5)
        assert observer.constant_channels.tolist() == [2, 1, 1, 0, 0]
        assert observer.percentile_batches_tracked.tolist() == [0, 1, 2, 2, 2]
        assert observer.average_percentile_ratio.tolist() == [0, 3, 2, 3, 0.25]

    def test_reset(self):
        observer, later = observing([torch.ones(2, 3), *drifting_batches(2, 3)]), [torch.rand(4, 5) + 1]
        observer.reset_batch_and_epoch_values()
        assert (observer.num_batches_tracked, observer.average_batch_activation_range) == (0, 0)
        observer(*later)
        torch.testing.assert_close(observer.state_dict(), observing(later).state_dict())

    @cases(
        "values, message",
        constant=([2.0, 2.0], "Range for Epoch is 0"),
        infinite=([2.0, torch.inf], "infinity value present"),
    )
    def test_ratio_refuses(self, values, message):
        with pytest.raises(ValueError, match=message):
            observing([torch.tensor([values])]).get_batch_to_epoch_ratio()

    def test_has_no_qparams(self):
        with pytest.raises(Exception, match="calculate_qparams should not be called for ModelReportObserver"):
            ModelReportObserver().calculate_qparams()

    def test_single_channel_over_several_batches_and_after_a_reset(self):
        observer = observing(
            [torch.tensor([[1.0], [2.0], [8.0]]), torch.tensor([[2.0], [2.0], [4.0]])], comp_percentile=0.5
        )
        found = (
            observer.min_val,
            observer.max_val,
            observer.average_percentile_ratio,
            observer.percentile_batches_tracked,
        )
        assert [value.tolist() for value in found] == [[1], [8], [3], [2]]
        observer.reset_batch_and_epoch_values()
        torch.testing.assert_close(
            observer.state_dict(), ModelReportObserver(comp_percentile=0.5).state_dict()
        )
        assert ModelReportObserver().average_batch_activation_range == 0
