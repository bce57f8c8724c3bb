"""What needs torch's compiler, whose tracing predicts each result's strides apart from the kernels."""

import pytest

import qtest
from qtest import parametrize
from qtest.catalog.operators.decomposed import CONVERSION
from qtest.catalog.operators.quantize import COMPILED
from qtest.defects.isolation import Worker
from qtest.operators.execution import execute
from qtest.operators.suite import check


# Tracing does not depend on the engine, and takes seconds.
@qtest.instantiate_backend_tests(only_for=["x86"])
class TestCompile:
    @pytest.mark.nightly
    @parametrize("operator", [COMPILED, CONVERSION], name_fn=lambda operator: operator.label)
    def test_layouts(self, operator, backend):
        with Worker(execute) as kernels:
            check(operator, "layouts", backend, kernels)
