"""How well ``qtest check`` finds wrong kernels and ranks layers, and what it costs on real models.

The real models need the package ``transformers`` and the model hub, and are left out without the package.
"""

import warnings
from collections.abc import Iterator
from importlib.util import find_spec

import torch

from benchmarks.figure import Figure
from benchmarks.model_check import injection, ranking


def measure() -> Iterator[Figure]:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    yield from injection.measure()
    yield from ranking.measure()
    if find_spec("transformers"):
        from benchmarks.model_check import hub

        yield from hub.measure()
