"""``dtypes``, and its overrides for one device type."""

import inspect
from typing import Any

from qtest.parametrization import ParametrizeError
from qtest.parametrization.naming import dtype_name
from qtest.parametrization.template import Arguments, Axis, Parametrizer, Row, Site, parametrizers


class dtypes(Parametrizer):
    """Makes one test for each ``dtype``. Tuples of dtypes arrive as the argument ``dtypes``."""

    def __init__(self, *args: Any, device_type: str = "all") -> None:
        for value in args:
            if not all(map(dtype_name, _spread(value))):
                raise ParametrizeError(f"dtypes wants torch dtypes or tuples of them, but got {value!r}")
        self.args = args
        self.device_type = device_type

    def axis(self, site: Site) -> Axis:
        if self is not _chosen(site, self):
            return Axis.of([("", Row({}))])
        if not self.args:
            raise site.error("dtypes was given no dtype")
        if site.device_type is None and "device" in inspect.signature(site.function).parameters:
            raise site.error("it takes dtypes and a device, so it needs instantiate_device_type_tests")
        rows = (Row({"dtypes" if isinstance(value, list | tuple) else "dtype": value}) for value in self.args)
        # A device puts the dtype at the end of the name itself.
        return Axis.of(("" if site.device_type else dtype_suffix(row.arguments), row) for row in rows)


class dtypesIfCPU(dtypes):
    """Replaces ``dtypes`` on the CPU."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args, device_type="cpu")


class dtypesIfCUDA(dtypes):
    """Replaces ``dtypes`` on CUDA."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args, device_type="cuda")


def dtype_suffix(arguments: Arguments) -> str:
    """``int8`` or ``int8_float16`` for a ``dtype`` or ``dtypes`` argument that holds torch dtypes."""
    return "_".join(filter(None, map(dtype_name, _spread(arguments.get("dtypes", arguments.get("dtype"))))))


def _spread(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _chosen(site: Site, asking: dtypes) -> dtypes:
    """Of the dtypes decorators on a test, the one that holds for this device type.

    ``asking`` is not among them when it stands inside ``reparametrize``.
    """
    found = [layer for layer in parametrizers(site.function) if isinstance(layer, dtypes)] or [asking]
    by_device = {layer.device_type: layer for layer in found}
    if len(by_device) < len(found):
        raise site.error("it has two dtypes decorators for the same device type")
    if "all" not in by_device:
        raise site.error("dtypesIfCPU and dtypesIfCUDA need dtypes beside them, for the other devices")
    if site.device_type is None and len(by_device) > 1:
        raise site.error("dtypesIfCPU and dtypesIfCUDA need instantiate_device_type_tests")
    return by_device.get(site.device_type or "all", by_device["all"])
