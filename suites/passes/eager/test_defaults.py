"""A quantized twin stands in for its float module, so what a caller leaves out must mean the same in both."""

import inspect
import re

import pytest
from torch import nn
from torch.ao.nn import intrinsic, qat, quantizable, quantized

from qtest import instantiate_parametrized_tests, parametrize

pytestmark = pytest.mark.flow("eager")

PACKAGES = {
    "qat": qat,
    "dynamic_qat": qat.dynamic,
    "fused_qat": intrinsic.qat,
    "quantizable": quantizable,
    "quantized": quantized,
    "dynamic": quantized.dynamic,
    "reference": quantized.reference,
    "fused_quantized": intrinsic.quantized,
    "fused_dynamic": intrinsic.quantized.dynamic,
}

DIFFERENT = {r"^fused_qat_ConvBn": {"bias": None}, r"^quantized_EmbeddingBag": {"mode": "sum"}}
"""The defaults that are not those of the float module."""


def float_parts(name):
    """ConvBnReLU2d has the parameters of Conv2d and of BatchNorm2d."""
    if hasattr(nn, name):
        return [getattr(nn, name)]
    rank = re.search(r"\dd|$", name).group()
    parts = {"^Conv": f"Conv{rank}", "^Linear": "Linear", "B[nN]": f"BatchNorm{rank}"}
    return [getattr(nn, part) for pattern, part in parts.items() if re.search(pattern, name)]


def defaults(kind):
    """Those of `forward` and the constructor, looking through `*args` to a base class.

    `dtype` is left out: a converted module means the type of its integers by it.
    """
    constructors = (inspect.signature(base.__init__).parameters for base in kind.__mro__)
    spelled_out = next((each for each in constructors if "args" not in each or len(each) > 3), {})
    parameters = [*spelled_out.values(), *inspect.signature(kind.forward).parameters.values()]
    return {
        each.name.rstrip("_"): each.default
        for each in parameters
        if each.default is not each.empty and each.name != "dtype"
    }


TWINS = {
    f"{label}_{name}": kind
    for label, package in PACKAGES.items()
    for name, kind in inspect.getmembers(package, inspect.isclass)
    if float_parts(name)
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
