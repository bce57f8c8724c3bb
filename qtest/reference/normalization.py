"""Normalization of real values."""

import numpy as np

from qtest.reference.arrays import Real


def standardize(x: Real, mean: Real, variance: Real, eps: float) -> Real:
    return np.asarray((x - mean) / np.sqrt(variance + eps))


def moments(x: Real, size: int) -> tuple[Real, Real]:
    """For each element, the mean and biased variance of its run of ``size`` in row-major order.

    Layer, group and instance norm differ only in the length of that run.
    """
    runs = x.reshape(-1, size)
    mean, variance = (np.repeat(moment, size).reshape(x.shape) for moment in (runs.mean(1), runs.var(1)))
    return mean, variance
