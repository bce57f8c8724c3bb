"""Test generation with the names that torch gives, on the standard library alone."""

from parametrize.decorators import decorateIf, parametrize, reparametrize, subtest
from parametrize.errors import ParametrizeError
from parametrize.instantiate import instantiate_parametrized_tests

__all__ = [
    "ParametrizeError",
    "decorateIf",
    "instantiate_parametrized_tests",
    "parametrize",
    "reparametrize",
    "subtest",
]
