"""The configs that need a GPU. Without one, each is a skip."""

import pytest
import torch

import qtest
from qtest import parametrize
from qtest.catalog.torchao import gpu
from qtest.defects import unsupported
from qtest.operators.devices import faults_on, kernels_on
from qtest.operators.message import failure_message


@qtest.instantiate_backend_tests(only_for=["cuda"])
class TestTorchaoCuda:
    @parametrize("operator", gpu.OPERATORS, name_fn=lambda operator: operator.label)
    def test_values(self, operator, backend):
        qtest.label(op=operator.name)
        if torch.cuda.get_device_capability() < (least := gpu.LEAST_CAPABILITY[operator.name]):
            unsupported(f"{operator.name} needs compute capability {least}")
        with kernels_on("cuda") as kernels:
            if faults := faults_on(kernels, operator, int(qtest.rng().integers(2**63))):
                pytest.fail(failure_message(operator, backend, faults), pytrace=False)
