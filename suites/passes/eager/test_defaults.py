"""A quantized twin stands in for its float module, so what a caller leaves out must mean the same in both."""

import inspect
import re

import pytest

from qtest import instantiate_parametrized_tests, parametrize
from qtest.suites.passes.eager.twins import TWINS, constructor_parameters, float_parts

pytestmark = pytest.mark.flow("eager")

DIFFERENT = {r"^fused_qat_ConvBn": {"bias": None}, r"^quantized_EmbeddingBag": {"mode": "sum"}}
"""The defaults that are not those of the float module."""


def defaults(kind):
    """Those of `forward` and the constructor.

    `dtype` is left out: a converted module means the type of its integers by it.
    """
    parameters = [
        *constructor_parameters(kind).values(),
        *inspect.signature(kind.forward).parameters.values(),
    ]
    return {
        each.name.rstrip("_"): each.default
        for each in parameters
        if each.default is not each.empty and each.name != "dtype"
    }


@instantiate_parametrized_tests
class TestQuantizeEagerOps:
    @parametrize("name", list(TWINS), name_fn=str)
    def test_defaults_are_those_of_the_float_module(self, name):
        own, expected = defaults(TWINS[name]), {}
        for part in reversed(float_parts(TWINS[name].__name__)):
            expected |= defaults(part)
        for pattern, exceptions in DIFFERENT.items():
            expected |= exceptions if re.search(pattern, name) else {}
        shared = own.keys() & expected
        assert {key: own[key] for key in shared} == {key: expected[key] for key in shared}
