"""Quantizing under torch.compile, whose tracing predicts each result's strides apart from the kernels."""

import pytest

import qtest
from qtest.defects.isolation import Worker
from qtest.operators.execution import execute
from qtest.operators.suite import check
from qtest.operators.tables.quantize import COMPILED


# Tracing does not depend on the engine, and takes seconds.
@qtest.instantiate_backend_tests(only_for=["x86"])
class TestCompile:
    @pytest.mark.nightly
    def test_layouts_quantize_per_tensor(self, backend):
        with Worker(execute) as kernels:
            check(COMPILED, "layouts", backend, kernels)
