"""What tests that run on each engine need: skips for what one lacks, and set-up that they share."""

import functools

import torch

from qtest.defects import unsupported
from qtest.generation import running
from qtest.graph import qconfigs
from qtest.graph.sharing import seed_for_all_engines


def skip_without_float16_weights():
    """It asks the engine, so the tests return once that has gained the kernel."""
    try:
        torch.ops.quantized.linear_prepack_fp16(torch.ones(1, 1), None)
    except RuntimeError as error:
        if "not supported by" not in str(error):
            raise
        unsupported(str(error))


def once_for_all_engines(build):
    """For set-up that asks no engine. Those with the same range of activations get one result, to read only.

    It is drawn from the run's seed and the arguments, so a test that runs alone gets the same.
    """

    @functools.cache
    def built(arguments, *_):
        seed_for_all_engines(f"{build.__name__} {arguments}")
        return build(*arguments)

    def shared(*arguments):
        result = built(arguments, running.state().seed, qconfigs.reduces_range())
        running.seed_global_generators("cpu")
        return result

    return functools.wraps(build)(shared)
