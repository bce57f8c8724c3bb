"""The histogram observer: its counts, its estimate of the error and the range that it keeps."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.ao.quantization import HistogramObserver

from qtest import instantiate_parametrized_tests
from qtest.reference import observers as reference
from qtest.suites.passes.cases import cases, drifting_batches

pytestmark = pytest.mark.flow("eager")

BINS = 512
LOW, WIDTH = -40.0, 0.25


def holding(counts, **options):
    """An observer that has seen more values than a test could afford to feed it."""
    observer = HistogramObserver(bins=len(counts), **options)
    observer(torch.tensor([LOW, LOW + WIDTH * len(counts)]))
    observer.histogram.copy_(torch.from_numpy(counts))
    return observer


def peak(centre, spread, outliers=()):
    """Millions of values about one bin, one in each end bin, and ``outliers`` as (bin, count) pairs."""
    counts = np.floor(2e5 * np.exp(-np.abs(np.arange(BINS) - centre) / spread))
    counts[[0, -1]] += 1
    for place, count in outliers:
        counts[place] += count
    return counts


@instantiate_parametrized_tests
class TestObserver:
    @cases(
        "batches, counts",
        one_batch=([[0, 0.6, 0.7, 3.1, 4]], [1, 2, 0, 0, 0, 0, 1, 1]),
        same_range=([[0, 0.6, 4], [1.2, 1.3, 3.9], [0, 2.2, 4]], [2, 1, 2, 0, 1, 0, 0, 3]),
        wider_above=([[0, 0.3, 1.1, 2], [0.7, 3.2, 4]], [2, 1, 1, 1, 0, 0, 1, 1]),
        wider_below=([[0, 0.1, 1.3, 2], [-2, -0.2]], [1, 0, 0, 1, 2, 0, 1, 1]),
        wider_twice=([[0, 0.6, 1], [-1, 0.1], [-3, -2.2]], [1, 1, 0, 0, 1, 0, 2, 2]),
        constant_first=([[1.2, 1.2, 1.2], [-2, 0.1, 2]], [1, 0, 0, 0, 1, 0, 3, 1]),
    )
    def test_histogram_counts_every_batch(self, batches, counts):
        """Each range doubles the last, so old bins merge whole and the counts must be exact."""
        observer = HistogramObserver(bins=8)
        for values in batches:
            for batch in (torch.tensor(values, requires_grad=True), torch.empty(0)):
                assert observer(batch) is batch
        assert observer.histogram.tolist() == counts
        everything = np.concatenate(batches)
        assert f"min_val={everything.min()}, max_val={everything.max()}" in repr(observer)

    def test_histogram_spreads_old_bins_over_a_new_range(self):
        observer = HistogramObserver(bins=16)
        for batch in drifting_batches(400):
            before = observer.histogram.double().numpy()
            old_range = float(observer.min_val), float(observer.max_val)
            observer(batch)
            edges = np.linspace(
                min(old_range[0], float(batch.min())), max(old_range[1], float(batch.max())), 17
            )
            expected = np.cumsum(np.histogram(batch, edges)[0]).astype(float)
            if before.any():
                expected += np.interp(edges[1:], np.linspace(*old_range, 17), [0, *np.cumsum(before)])
            # An old bin moves in sixteenths, each by its midpoint.
            assert_allclose(observer.histogram.cumsum(0), expected, atol=before.max() / 32 + 0.01)

    @cases(
        "old, new, counts",
        beyond_both_ends=((0, 64), (16, 48), [24, 8, 8, 24]),
        on_the_edges=((0, 64), (0.5, 64.5), [16, 16, 16, 16]),
    )
    def test_histogram_loses_no_count_at_the_edges_of_a_new_range(self, old, new, counts):
        """Each of the 64 values lies at a half. One on an edge belongs to the bin above it."""
        bounds = torch.tensor([*old, *new], dtype=torch.float)
        assert (
            HistogramObserver(bins=4)._upscale_histogram(torch.full((4,), 16.0), *bounds).tolist() == counts
        )

    def test_histogram_ignores_infinities(self):
        observer = HistogramObserver(bins=4)
        for values in ([torch.inf], [-torch.inf, -1.0, 3.0], [0.5, torch.inf]):
            with pytest.warns(UserWarning, match="torch.inf detected"):
                assert observer(torch.tensor(values)).tolist() == values
        assert (observer.min_val, observer.max_val, observer.histogram.tolist()) == (-1, 3, [1, 1, 0, 1])

    @cases("first, last", whole=(0, 511), both_tails=(37, 401), narrow=(150, 199), one_bin=(160, 160))
    def test_histogram_error_estimate(self, first, last):
        counts = peak(160, 9.0)
        error = holding(counts)._compute_quantization_error(first, last)
        assert error == pytest.approx(reference.histogram_error(counts, WIDTH, first, last, 256), rel=1e-3)

    def test_histogram_error_of_cells_finer_than_bins(self):
        counts = np.array([5.0, 1, 0, 7, 2, 9, 4])
        error = holding(counts)._compute_quantization_error(0, 6)
        assert error == pytest.approx(reference.histogram_error(counts, WIDTH, 0, 6, 256), rel=1e-3)

    @cases(
        "counts",
        long_right_tail=peak(150, 9.0),
        long_left_tail=peak(380, 7.0),
        both_tails=peak(230, 11.0),
        distant_clusters=peak(200, 6.0, [(60, 30), (330, 31), (470, 3)]),
    )
    def test_histogram_clips_while_the_error_falls(self, counts):
        first, last = reference.histogram_clip(counts, levels=256)
        assert last - first < BINS - 50
        expected = reference.affine_qparams(LOW + WIDTH * first, LOW + WIDTH * (last + 1), 0, 255)
        assert_allclose(torch.cat(holding(counts).calculate_qparams()), expected, rtol=1e-6)

    @cases(
        "options, quant_min, quant_max",
        reduced=({"reduce_range": True}, 0, 127),
        signed=({"dtype": torch.qint8}, -128, 127),
        custom=({"quant_min": 0, "quant_max": 15}, 0, 15),
    )
    def test_histogram_keeps_an_even_distribution(self, options, quant_min, quant_max):
        observer = HistogramObserver(**options)
        observer(torch.linspace(-2, 6, 50_000))
        scale, zero_point = observer.calculate_qparams()
        expected_scale, expected_zero_point = reference.affine_qparams(-2, 6, quant_min, quant_max)
        assert (float(scale), zero_point) == (pytest.approx(expected_scale, rel=0.01), expected_zero_point)
        assert observer.bins == len(observer.histogram) == 2048

    def test_histogram_of_a_constant(self):
        observer = HistogramObserver(qscheme=torch.per_tensor_symmetric, dtype=torch.qint8, eps=0.5, bins=4)
        observer(torch.full((5,), -255.0))
        assert observer._compute_quantization_error(0, 3) == 0
        assert [value.tolist() for value in observer.calculate_qparams()] == [[2.0], [0]]

    def test_unused_histogram_warns_and_chooses_identity(self):
        with pytest.warns(UserWarning, match="must run observer before calling calculate_qparams"):
            assert [value.tolist() for value in HistogramObserver().calculate_qparams()] == [[1.0], [0]]

    @cases(
        "options, message",
        per_channel=({"qscheme": torch.per_channel_affine}, "HistogramObserver's qscheme only support"),
        dynamic=({"is_dynamic": True}, "doesn't support dynamic quantization"),
    )
    def test_histogram_refuses(self, options, message):
        with pytest.raises(NotImplementedError, match=message):
            HistogramObserver(**options)

    def test_histogram_refuses_inconsistent_state(self):
        observer, (zero, one, two) = holding(np.ones(4)), torch.arange(3.0)
        counts = observer.histogram
        assert observer._combine_histograms(counts, zero, one, 2 * counts, zero, one).tolist() == [3] * 4
        with pytest.raises(AssertionError, match="update_min must be <= orig_min"):
            observer._combine_histograms(counts, zero, two, counts, one, two)
        with pytest.raises(AssertionError, match="update_max must be >= orig_max"):
            observer._combine_histograms(counts, zero, two, counts, zero, one)
        observer.bins = 5
        with pytest.raises(AssertionError, match="number of bins in histogram should be equal"):
            observer.calculate_qparams()
        with pytest.raises(AssertionError, match="bins mismatch"):
            observer._non_linear_param_search()
        with pytest.raises(AssertionError, match="must be scalar"):
            observer.reset_histogram(counts, zero, counts)
