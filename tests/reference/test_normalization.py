import numpy as np

from qtest.reference import normalization


def test_each_run_is_standardized_by_its_own_moments():
    x = np.array([[1.0, 7.0, 5.0, 5.0]])
    mean, variance = normalization.moments(x, 2)
    assert (mean.tolist(), variance.tolist()) == ([[4, 4, 5, 5]], [[9, 9, 0, 0]])
    assert normalization.standardize(x, mean, variance, eps=16).tolist() == [[-0.6, 0.6, 0, 0]]
