"""Small models, and ways to spoil their kernels."""

from contextlib import contextmanager

import pytest
import torch
from torch import nn

from benchmarks.kernel_faults.faults import Fault
from qtest.catalog.models.architectures import resnet
from qtest.defects import catalog
from qtest.defects.backends import current_backends
from qtest.defects.replay import is_live
from qtest.graph.cases import randomize_norms
from qtest.graph.flows import flow


def through(name, model, *shape):
    """What a user's function returns: the quantized model, its batches and the float model."""
    batches = [(torch.randn(shape),)]
    return flow(name)(randomize_norms(model).eval(), batches).lowered, batches, model


def residual(name="fx_static"):
    return through(name, resnet(), 2, 3, 12, 12)


def perceptron(name="fx_static"):
    model = nn.Sequential(nn.Linear(16, 24), nn.ReLU(), nn.Linear(24, 19), nn.Linear(19, 8))
    return through(name, model, 32, 16)


def require_defect(name):
    defect = next(each for each in catalog() if each.id == name)
    if not any(is_live(defect, backend) for backend in current_backends()):
        pytest.skip(f"this torch or CPU does not have {name}")


def places(result):
    return [(finding.layer, finding.defect) for finding in result.findings]


@contextmanager
def wrong_kernel(overload, spoil, when=lambda result: True):
    """While it lasts, the kernel returns `spoil(result)` for the results that meet `when`."""

    def wrong(right, arguments):
        result = right(arguments)
        return spoil(result) if when(result) else result

    library = Fault("test", overload, "", wrong).install(torch.backends.quantized.engine)
    try:
        yield
    finally:
        library._destroy()


def has_width(width):
    return lambda result: result.shape[-1] == width


def tail_one_step_up(result):
    integers = result.int_repr()
    integers[..., -3:] += 1
    return torch._make_per_tensor_quantized_tensor(integers, result.q_scale(), result.q_zero_point())
