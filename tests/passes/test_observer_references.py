"""The references judge torch, so they are checked here against values worked out by hand."""

import pytest

np = pytest.importorskip("numpy")
reference = pytest.importorskip("qtest.reference.observers")


def test_tracked_range():
    batches = [[[0, 8], [1, 2]], [[-4, 4], [3, 6]], [[2, 2], [0, 0]]]
    assert np.array(reference.tracked_range(batches)).tolist() == [[-4], [8]]
    assert np.array(reference.tracked_range(batches, axis=1)).tolist() == [[-4, 0], [3, 8]]
    assert np.array(reference.tracked_range(batches, axis=0, averaging=0.5)).tolist() == [[0, 1], [4, 2]]


def test_qparams():
    assert reference.affine_qparams(-1.1, 6.4, -8, 7) == (0.5, -6)
    assert reference.affine_qparams(3, 7.5, 0, 15) == (0.5, 0)
    assert reference.affine_qparams(0, 0, 0, 15, eps=0.25) == (0.25, 0)
    assert reference.symmetric_scale(-15, 2, -8, 7) == 2
    assert np.array(reference.float_qparams(np.array([1, 2]), np.array([4, 2]), 0, 6)).tolist() == [
        [0.5, 1],
        [-2, -2],
    ]


@pytest.mark.parametrize("seed", range(5))
def test_histogram_error_is_that_of_values_spread_evenly_over_each_bin(seed):
    generator = np.random.default_rng(seed)
    counts, (first, last) = generator.integers(0, 9, 12), np.sort(generator.integers(0, 12, 2))
    values = (np.arange(12)[:, None] + np.linspace(0.0005, 0.9995, 1000)) * 0.5
    edges = np.linspace(first, last + 1, 6) * 0.5
    errors = np.abs(values[..., None] - (edges[1:] + edges[:-1]) / 2).min(-1)
    expected = counts @ (errors**2).mean(1)
    assert reference.histogram_error(counts, 0.5, first, last, levels=5) == pytest.approx(expected, rel=1e-3)


def test_histogram_clip_drops_lone_outliers_but_not_the_bulk():
    counts = np.zeros(64)
    counts[[0, 63]], counts[20:28] = 1, 1e6
    first, last = reference.histogram_clip(counts, levels=4)
    assert 19 <= first <= 20 and 26 <= last <= 27
