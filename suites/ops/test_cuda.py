"""The operators that have CUDA kernels, against the same references as on the CPU."""

import pytest

import qtest
from qtest import parametrize
from qtest.catalog.cuda import cuda_records
from qtest.operators.devices import faults_on, kernels_on
from qtest.operators.message import failure_message


@pytest.fixture(scope="module")
def kernels():
    """The interpreter starts with the first case, so a host without CUDA pays nothing."""
    with kernels_on("cuda") as executor:
        yield executor


@qtest.instantiate_backend_tests(only_for=["cuda"])
class TestCuda:
    @parametrize("operator", cuda_records(), name_fn=lambda operator: operator.label)
    def test_values(self, operator, backend, kernels):
        qtest.label(op=operator.name)
        if faults := faults_on(kernels, operator, int(qtest.rng().integers(2**63))):
            pytest.fail(failure_message(operator, backend, faults), pytrace=False)
