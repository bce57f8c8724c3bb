"""What needs torch's compiler, whose tracing predicts each result's strides apart from the kernels."""

from contextlib import closing

import pytest

import qtest
from qtest import parametrize
from qtest.catalog.operators.decomposed import CONVERSION
from qtest.catalog.operators.quantize import COMPILED
from qtest.operators.suite import Checker


# Tracing does not depend on the engine, and takes seconds.
@qtest.instantiate_backend_tests(only_for=["x86"])
class TestCompile:
    @pytest.mark.nightly
    @parametrize("operator", [COMPILED, CONVERSION], name_fn=lambda operator: operator.label)
    def test_layouts(self, operator, backend):
        with closing(Checker()) as checker:
            checker.check(operator, "layouts", backend)
