"""What a class holds after instantiation, for code that inspects or changes it."""

import copy
import dataclasses
import unittest
from unittest import mock

import pytest

from parametrize import ParametrizeError, instantiate_parametrized_tests, parametrize
from qtest.parametrization.isolation import isolated


def echo_class(values):
    @instantiate_parametrized_tests
    class Echo(unittest.TestCase):
        @parametrize("x", values)
        def test_f(self, x, *mocks):
            """Returns its argument."""
            return x

    return Echo


def names(cls):
    return [name for name in dir(cls) if name.startswith("test")]


def test_cases_replace_the_template_and_look_like_functions():
    cls = echo_class([1, 2])
    assert names(cls) == ["test_f_x_1", "test_f_x_2"]
    assert (cls.test_f_x_2.__name__, cls.test_f_x_2.__doc__) == ("test_f_x_2", "Returns its argument.")
    assert (
        cls().test_f_x_2() == vars(cls)["test_f_x_2"](None) == copy.copy(vars(cls)["test_f_x_2"])(None) == 2
    )


def test_instantiating_twice_changes_nothing():
    cls = echo_class([1, 2])
    before = dict(vars(cls))
    assert dict(vars(instantiate_parametrized_tests(cls))) == before


def test_a_case_can_be_marked_afterwards():
    cls = echo_class([1, 2])
    unittest.expectedFailure(cls.test_f_x_1)
    assert [hasattr(getattr(cls, name), "__unittest_expecting_failure__") for name in names(cls)] == [
        True,
        False,
    ]


def test_a_patch_on_the_class_reaches_cases_that_have_their_own():
    @mock.patch("copy.copy", "outer")
    @instantiate_parametrized_tests
    class Patched:
        @parametrize("x", [1, 2])
        @mock.patch("copy.Error", "inner")
        def test_f(self, x):
            return copy.copy, copy.Error

    assert Patched().test_f_x_2() == ("outer", "inner")


def test_later_changes_to_the_list_do_not_reach_the_test():
    values = [1]

    class Late:
        @parametrize("x", values)
        def test_f(self, x):
            pass

    values.clear()
    assert names(instantiate_parametrized_tests(Late)) == ["test_f_x_1"]


def test_a_case_never_replaces_a_method():
    class Base:
        def test_f_x_1(self):
            pass

    class Clash(Base):
        @parametrize("x", [1])
        def test_f(self, x):
            pass

    with pytest.raises(ParametrizeError, match=r"Clash\.test_f: its case test_f_x_1 would replace"):
        instantiate_parametrized_tests(Clash)


def test_only_functions_are_parametrized_and_only_classes_instantiated():
    with pytest.raises(ParametrizeError, match="Echo: parametrize decorates test functions"):
        parametrize("y", [1])(echo_class([1]))
    with pytest.raises(ParametrizeError, match="wants a class"):
        instantiate_parametrized_tests(names)


def test_values_compared_by_content_are_copied_and_the_others_keep_their_identity():
    @dataclasses.dataclass
    class Config:
        items: list

    sentinel = object()
    config = Config([sentinel])
    config.items.append(config.items)
    given = isolated({"pair": (config, sentinel), "items": config.items, "view": (view := {}.keys())})
    assert given["pair"][0].items is given["items"] is given["items"][1] is not config.items
    assert given["pair"][1] is given["items"][0] is sentinel
    assert given["view"] is view


def test_tensors_arrays_and_modules_are_copied():
    import torch

    originals = {"tensor": torch.ones(1), "array": torch.ones(1).numpy(), "module": torch.nn.ReLU()}
    given = isolated(originals)
    given["tensor"] += 1
    given["array"] += 1
    given["module"].eval()
    assert (originals["tensor"].item(), originals["array"].item(), originals["module"].training) == (
        1,
        1,
        True,
    )


def test_a_strided_value_keeps_its_strides():
    import torch

    given = isolated({"tensor": torch.ones(6)[::2], "array": torch.ones(6).numpy()[::2]})
    assert (given["tensor"].stride(), given["array"].strides) == ((2,), (8,))


class Limits:
    @parametrize("x", [1])
    def test_an_override_may_call_the_template(self, x):
        return x


class TestOverride(Limits):
    def test_an_override_may_call_the_template(self):
        assert super().test_an_override_may_call_the_template(x=2) == 2
