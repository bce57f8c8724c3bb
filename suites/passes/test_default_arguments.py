"""A parameter has one default wherever its name appears in the quantization packages.

Internal callers pass most arguments, so a changed default would otherwise reach only users.
"""

import inspect
import pkgutil
from importlib import import_module

import pytest

from qtest import instantiate_parametrized_tests, parametrize

pytestmark = pytest.mark.flow("eager")

# Every other switch is off unless asked for.
ON = {
    *("bias", "bias_", "elementwise_affine", "count_include_pad", "need_weights", "average_attn_weights"),
    *("mode", "enabled", "is_activation", "preserve_zero", "plottable_features_only"),
    *("remove_qconfig", "_remove_qconfig", "_remove_qconfig_flag"),
}
NUMBERS = {
    **dict.fromkeys(["padding", "output_padding", "dropout", "proj_size", "zero_point", "quant_min"], 0),
    **dict.fromkeys(["axis", "output_axis", "layer_idx"], 0),
    **dict.fromkeys(["stride", "dilation", "groups", "num_layers", "num_parameters", "input_axis"], 1),
    **dict.fromkeys(["scale", "alpha", "row_block_size"], 1),
    "eps": 1e-5,
    "momentum": 0.1,
    "negative_slope": 0.01,
    "norm_type": 2,
    "threshold": 1e-4,
    "quant_max": 255,
    "group_size": 128,
    "col_block_size": 4,
    "averaging_constant": 0.01,
}
# These differ from one module to the next, and the modules' own tests check them.
VARYING = {"affine", "reduce_range"}
EXCEPTIONS = {("equalize", "inplace"): True}


def functions_of(package):
    for found in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
        owned = [
            value
            for value in vars(import_module(found.name)).values()
            if getattr(value, "__module__", "") == found.name
        ]
        members = [member for kind in owned if inspect.isclass(kind) for member in vars(kind).values()]
        yield from filter(inspect.isfunction, (getattr(each, "__func__", each) for each in owned + members))


def conventional(function, parameter):
    """The default that the parameter should have, or None if there is no rule for it."""
    if (function.__name__, parameter.name) in EXCEPTIONS:
        return EXCEPTIONS[function.__name__, parameter.name]
    if isinstance(parameter.default, bool):
        return None if parameter.name in VARYING else parameter.name in ON
    is_observers_eps = parameter.name == "eps" and "observer" in function.__module__
    is_number = isinstance(parameter.default, int | float)
    return (2**-23 if is_observers_eps else NUMBERS.get(parameter.name)) if is_number else None


@instantiate_parametrized_tests
class TestUtils:
    @parametrize("package", ["quantization", "nn", "ns"], name_fn=str)
    def test_default_arguments(self, package):
        checked = {
            (function.__qualname__, function.__module__, parameter.name): (parameter.default, expected)
            for function in functions_of(f"torch.ao.{package}")
            for parameter in inspect.signature(function).parameters.values()
            if (expected := conventional(function, parameter)) is not None
        }
        assert checked
        assert {place: pair for place, pair in checked.items() if pair[0] != pair[1]} == {}
