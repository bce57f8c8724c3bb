"""Turns one generic test class into a class for each device type."""

import types
import unittest
from collections.abc import MutableMapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from qtest.generation.backends import SINGLE_DEVICES, device_count
from qtest.generation.devices.dtypes import dtype_suffix
from qtest.generation.devices.tolerances import overridden
from qtest.generation.targets import EveryTest, Names, checked_choice
from qtest.generation.testcase import TestCase
from qtest.parametrization import ParametrizeError
from qtest.parametrization.case import joined
from qtest.parametrization.instantiate import instantiate, set_aside
from qtest.parametrization.template import Arguments, Axis, Row, Site

DEVICE_TYPES = ("cpu", "cuda", "meta", "mps", "xpu", "hpu", "mtia", "xla", "lazy", "privateuse1")


class DeviceTestCase(TestCase):
    """What each class that ``instantiate_device_type_tests`` makes can ask about its device."""

    device_type: str

    @classmethod
    def get_primary_device(cls) -> str:
        return devices_of(cls.device_type)[0]

    @classmethod
    def get_all_devices(cls) -> list[str]:
        return devices_of(cls.device_type)


class DeviceTarget(EveryTest):
    offered = frozenset({"device", "devices"})

    def __init__(self, device_type: str) -> None:
        self.device_type = device_type
        devices = devices_of(device_type)
        self._axis = Axis.of([(device_type, Row({"device": devices[0], "devices": devices}))])

    def axes(self, site: Site) -> list[Axis]:
        return [*super().axes(site), self._axis]

    def names(self, site: Site, axes: Sequence[Axis]) -> list[str]:
        """The dtype goes after the device, whichever parametrizer it came from."""
        suffixes = ([dtype_suffix(axis.row(i).arguments) for i in range(len(axis.names))] for axis in axes)
        return [name + end for name, end in zip(super().names(site, axes), joined("", suffixes), strict=True)]

    def context(self, arguments: Arguments, instance: object) -> AbstractContextManager[None] | None:
        if self.device_type == "lazy":
            _start_lazy_backend()
        return overridden(instance, arguments) if isinstance(instance, DeviceTestCase) else None


@cache
def _start_lazy_backend() -> None:
    """torch refuses a second start."""
    import torch._lazy.ts_backend

    torch._lazy.ts_backend.init()


def devices_of(device_type: str) -> list[str]:
    """Never empty: the tests of a missing device need their arguments too, though they are skipped."""
    if device_type in SINGLE_DEVICES:
        return [device_type]
    return [f"{device_type}:{index}" for index in range(device_count(device_type) or 1)]


def instantiate_device_type_tests(
    generic_test_class: type,
    scope: MutableMapping[str, Any],
    except_for: Names = None,
    only_for: Names = None,
    include_lazy: bool = False,
    allow_mps: bool = False,
    allow_xpu: bool = False,
) -> None:
    """Replaces ``TestFoo`` in ``scope`` (usually ``globals()``) by ``TestFooCPU``, ``TestFooCUDA``, ...

    As in torch, the default is the CPU and, where present, CUDA. Meta tensors hold no values, so meta
    joins only through ``only_for``. If no wanted device is present, the tests are counted skips.
    """
    only, excepted = checked_choice(generic_test_class, only_for, except_for, DEVICE_TYPES)
    defaults = ["cpu", "cuda", *(["mps"] if allow_mps else []), *(["xpu"] if allow_xpu else [])]
    wanted = [name for name in dict.fromkeys(only or defaults) if name not in excepted]
    if include_lazy and "lazy" not in wanted:
        wanted.append("lazy")
    if not wanted:
        raise ParametrizeError(f"{generic_test_class.__name__}: except_for leaves no device type")
    set_aside(generic_test_class, EveryTest())
    scope.pop(generic_test_class.__name__, None)
    for device_type in list(filter(device_count, wanted)) or wanted:
        cls = _device_class(generic_test_class, device_type)
        if scope.setdefault(cls.__name__, cls) is not cls:
            raise ParametrizeError(
                f"{generic_test_class.__name__}: it would replace the class {cls.__name__}"
            )


def _device_class(generic: type, device_type: str) -> type:
    members = {"device_type": device_type, "__module__": generic.__module__, "__doc__": generic.__doc__}
    name = generic.__name__ + device_type.upper()
    cls = types.new_class(name, (generic, DeviceTestCase), exec_body=lambda body: body.update(members))
    instantiate(cls, DeviceTarget(device_type))
    return cls if device_count(device_type) else unittest.skip(f"torch finds no {device_type} device")(cls)
