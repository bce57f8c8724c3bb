"""Test generation with the names that torch gives, on the standard library alone."""

from qtest.parametrization.decorators import decorateIf, parametrize, reparametrize, subtest
from qtest.parametrization.errors import ParametrizeError
from qtest.parametrization.instantiate import instantiate_parametrized_tests

__all__ = [
    "ParametrizeError",
    "decorateIf",
    "instantiate_parametrized_tests",
    "parametrize",
    "reparametrize",
    "subtest",
]
