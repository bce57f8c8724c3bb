"""Gives every test here the marker ``torchao``, and keeps torchao from changing the rest of the run."""

import pytest
import torch

import qtest


def pytest_itemcollected(item):
    item.add_marker("torchao")


@pytest.fixture
def ao():
    """``torchao.quantization``, which takes seconds to import, and so is not imported with a suite.

    ``quantize_`` changes Inductor's settings for the whole process. They are restored.
    """
    from torch._inductor import config
    from torchao import quantization
    from torchao.quantization import qat  # noqa: F401

    changed = ("coordinate_descent_tuning", "coordinate_descent_check_all_directions", "fx_graph_cache")
    changed += ("force_fuse_int_mm_with_mul", "triton.unique_kernel_names")
    with config.patch({name: getattr(config, name) for name in changed}):
        yield quantization


@pytest.fixture(autouse=True)
def seeded():
    torch.default_generator.manual_seed(int(qtest.rng().integers(2**63)))
