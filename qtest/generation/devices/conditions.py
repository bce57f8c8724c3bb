"""Decorators that skip a test, or expect it to fail, on some device types.

They decide when the test runs, so they also serve in ``subtest``, ``decorateIf`` and op records, and
in classes that are instantiated for backends.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any
from unittest import SkipTest

from qtest.generation import running
from qtest.generation.backends import device_count
from qtest.generation.devices.instantiate import DEVICE_TYPES
from qtest.parametrization import ParametrizeError
from qtest.parametrization.template import Axis, Parametrizer, Row, Site
from qtest.parametrization.wrapping import Decorator, Test, wrap

DeviceTypes = str | Iterable[str]
NATIVE = ("cpu", "cuda", "meta", "mps", "xpu", "mtia", "privateuse1")


def skipIf(dep: object, reason: str, device_type: DeviceTypes | None = None) -> Decorator:
    """Skips on those device types if ``dep`` is true. A string names an attribute of the test's class."""
    listed = _listed(device_type)

    def holds(device: str, instance: object) -> bool:
        return device in listed and bool(getattr(instance, dep, True) if isinstance(dep, str) else dep)

    return _skip_when(holds, reason)


def onlyOn(device_type: DeviceTypes) -> Decorator:
    """Skips on every other device type."""
    listed = _listed(device_type)
    return _skip_when(lambda device, _: device not in listed, f"Only runs on {', '.join(listed)}")


def onlyNativeDeviceTypesAnd(devices: DeviceTypes = ()) -> Decorator:
    return onlyOn([*NATIVE, *_listed(devices)])


def expectedFailure(device_type: DeviceTypes | None, dtype: object = None) -> Decorator:
    """On those device types (and that dtype) the test must raise, and then it passes, as in torch."""
    listed = _listed(device_type)

    def before(args: tuple[Any, ...], kwargs: dict[str, Any]) -> AbstractContextManager[None] | None:
        expected = _device_type(args) in listed and dtype in (None, kwargs.get("dtype"))
        return _must_raise() if expected else None

    return partial(wrap, before=before)


def largeTensorTest(
    size: int | str | Callable[..., int], device: str | None = None, inductor: bool = False
) -> Decorator:
    """Skips unless that many bytes, such as ``"4GB"``, are free on the device.

    A function gets the test's arguments. ``inductor`` is accepted for torch's sake, and has no effect.
    """
    if isinstance(size, str):
        if not re.fullmatch(r"(?i)\d+ ?GB", size):
            raise ParametrizeError(f'largeTensorTest wants bytes or a size such as "4GB", but got {size!r}')
        size = int(size[:-2]) * 2**30

    def before(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        place = device or getattr(args[0], "device", None) or _device_type(args)
        if _free_bytes(place) < (size(*args, **kwargs) if callable(size) else size):
            raise SkipTest(f"Insufficient {place} memory")

    return partial(wrap, before=before)


def _free_bytes(place: str) -> int:
    import psutil
    import torch

    device = torch.device(place)
    if device.type not in ("cuda", "xpu"):
        return psutil.virtual_memory().available
    if not device_count(device.type):
        return 0
    accelerator = getattr(torch, device.type)
    accelerator.empty_cache()
    return int(accelerator.mem_get_info(device.index)[0])


class deviceCountAtLeast(Parametrizer):
    """Skips a test that takes ``devices`` where there are fewer than that many of its device type."""

    def __init__(self, num_required_devices: int) -> None:
        self.num_required_devices = num_required_devices

    def axis(self, site: Site) -> Axis:
        if site.device_type is None:
            raise site.error("deviceCountAtLeast needs instantiate_device_type_tests")
        too_few = device_count(site.device_type) < self.num_required_devices
        skip = skipIf(too_few, f"fewer than {self.num_required_devices} devices detected")
        return Axis.of([("", Row({}, lambda _: [skip]))])


def _listed(device_type: DeviceTypes | None) -> list[str]:
    """None stands for all device types. A misspelt one would skip a test everywhere."""
    if device_type is None:
        return list(DEVICE_TYPES)
    if not isinstance(device_type, Iterable):
        raise ParametrizeError(f"wanted a device type, but got {device_type!r}")
    listed = [device_type] if isinstance(device_type, str) else list(device_type)
    if unknown := [name for name in listed if name not in DEVICE_TYPES]:
        raise ParametrizeError(f"the device type {unknown[0]!r} is none of {', '.join(DEVICE_TYPES)}")
    return listed


def _skip_when(holds: Callable[[str, object], bool], reason: str) -> Decorator:
    def before(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if holds(_device_type(args), args[0] if args else None):
            raise SkipTest(reason)

    return partial(wrap, before=before)


def _device_type(args: tuple[Any, ...]) -> str:
    for source in (*args[:1], running.state().backend):
        if found := getattr(source, "device_type", None):
            return str(found)
    raise ParametrizeError(
        "this test depends on its device type, but has none: pass its class to "
        "instantiate_device_type_tests or instantiate_backend_tests"
    )


@contextmanager
def _must_raise() -> Iterator[None]:
    try:
        yield
    except SkipTest:
        raise
    except Exception:
        return
    raise AssertionError("expected test to fail, but it passed")


def skipCPUIfNoLapack(test: Test) -> Test:
    import torch

    return skipCPUIf(not torch._C.has_lapack, "torch was built without LAPACK")(test)


def skipCPUIfNoMkl(test: Test) -> Test:
    import torch

    return skipCPUIf(not torch.backends.mkl.is_available(), "torch was built without MKL")(test)


def skipCPUIfNoMkldnn(test: Test) -> Test:
    import torch

    return skipCPUIf(not torch.backends.mkldnn.is_available(), "torch was built without oneDNN")(test)


skipCPUIf = partial(skipIf, device_type="cpu")
skipCUDAIf = partial(skipIf, device_type="cuda")
skipMetaIf = partial(skipIf, device_type="meta")
skipMPSIf = partial(skipIf, device_type="mps")
skipXPUIf = partial(skipIf, device_type="xpu")
skipMeta = skipMetaIf(True, "test doesn't work with meta tensors")
skipMPS = skipMPSIf(True, "test doesn't work on MPS")
skipXPU = skipXPUIf(True, "test doesn't work on XPU")
skipXLA = skipIf(True, "test doesn't work on XLA", "xla")

onlyCPU = onlyOn("cpu")
onlyCUDA = onlyOn("cuda")
onlyMPS = onlyOn("mps")
onlyXPU = onlyOn("xpu")
onlyAccelerator = onlyOn([name for name in DEVICE_TYPES if name not in ("cpu", "meta")])
onlyNativeDeviceTypes = onlyOn(NATIVE)

expectedFailureCPU = expectedFailure("cpu")
expectedFailureCUDA = expectedFailure("cuda")
expectedFailureMeta = expectedFailure("meta")
expectedFailureMPS = expectedFailure("mps")
expectedFailureXPU = expectedFailure("xpu")
