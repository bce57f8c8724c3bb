"""Tables of named cases, and calibration data that tells one statistic from another."""

import numpy as np
import torch

from qtest import parametrize, rng, subtest


def cases(arguments, /, **table):
    """``parametrize`` over the table's values, each named by its key."""
    return parametrize(arguments, [subtest(values, name=name) for name, values in table.items()])


def drifting_batches(*shape):
    """Four batches whose least and greatest values lie in different ones, neither the first nor the last."""
    generator = rng("drifting batches", *shape)
    spans = [(-1.0, 2.0), (-4.0, 1.0), (-0.5, 9.0), (-2.0, 3.0)]
    return [torch.from_numpy(generator.uniform(*span, shape).astype(np.float32)) for span in spans]
