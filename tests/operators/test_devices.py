"""The accelerator's path, with the CPU standing in as the fresh interpreter's default device."""

from dataclasses import replace

import pytest

from qtest import Backend
from qtest.catalog.cuda import cuda_records
from qtest.catalog.operators.activation import RELU
from qtest.operators.devices import faults_on, kernels_on
from qtest.operators.message import failure_message


@pytest.fixture(scope="module")
def kernels():
    with kernels_on("cpu") as executor:
        yield executor


def test_the_portable_cases_need_no_excuse(kernels):
    assert [fault for record in cuda_records() for fault in faults_on(kernels, record, seed=0)] == []


def test_a_wrong_kernel_is_reported_with_its_device(kernels):
    wrong = replace(RELU, call="x.clone()")
    message = failure_message(wrong, Backend("cuda", device="cuda"), faults_on(kernels, wrong, seed=0))
    assert message.startswith("aten::relu on cuda, sample [typical]: wrong result")
    assert "torch.set_default_device('cuda')" in message
