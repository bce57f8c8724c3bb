"""``ops``: one test for each operator record and each of its dtypes."""

from collections.abc import Collection, Iterable
from enum import Enum
from functools import partial
from typing import Any

from qtest.parametrization.template import Arguments, Axis, Parametrizer, Row, Site
from qtest.parametrization.wrapping import Decorator

# In the order in which one of them is picked.
_COMMON_DTYPES = (
    *("float32", "float64", "complex64", "complex128", "float16", "bfloat16"),
    *("int64", "int32", "int16", "int8", "uint8", "bool"),
)
_LAST_RESORTS = ("float8_e4m3fn", "float8_e5m2")


class OpDTypes(Enum):
    """Which dtypes of each record to test."""

    supported = 0
    unsupported = 1
    supported_backward = 2
    unsupported_backward = 3
    any_one = 4
    none = 5
    any_common_cpu_cuda_one = 6


class ops(Parametrizer):
    """Passes ``op`` and ``dtype``. A record is an ``OpInfo``, or any object with ``name`` and ``dtypes``.

    ``variant_test_name``, ``formatted_name``, ``supported_dtypes(device_type)``,
    ``supported_backward_dtypes(device_type)`` and ``get_decorators`` or ``decorators`` are used where a
    record has them. ``skip_if_dynamo`` is accepted for torch's sake: qtest runs no test under Dynamo.
    """

    def __init__(
        self,
        op_list: Iterable[Any],
        *,
        dtypes: Enum | Iterable[Any] = OpDTypes.supported,
        allowed_dtypes: Iterable[Any] | None = None,
        skip_if_dynamo: bool = True,
    ) -> None:
        # Records have no order of their own in a set, and their names do not depend on one.
        self.op_list = sorted(op_list, key=_name) if isinstance(op_list, set | frozenset) else list(op_list)
        # By name, so that torch's own enum serves too.
        self.dtypes = OpDTypes[dtypes.name] if isinstance(dtypes, Enum) else set(dtypes)
        self.allowed_dtypes = None if allowed_dtypes is None else set(allowed_dtypes)

    def axis(self, site: Site) -> Axis:
        if site.device_type is None:
            raise site.error("ops needs instantiate_device_type_tests")
        if not self.op_list:
            raise site.error("ops got an empty list of records. Was a generator used up by an earlier test?")
        try:
            pairs = [(op, dtype) for op in self.op_list for dtype in self._dtypes(op, site.device_type)]
            names = [_name(op) for op, _ in pairs]
        except AttributeError as error:
            raise site.error(f"ops got a record that it cannot use: {error}") from error
        if not pairs:
            raise site.error(f"none of its ops has any of the wanted dtypes on {site.device_type}")
        return Axis(names, lambda index: _row(site, *pairs[index]))

    def _dtypes(self, op: Any, device_type: str) -> list[Any]:
        chosen = self.dtypes if isinstance(self.dtypes, set) else _choose(self.dtypes, op, device_type)
        return sorted(chosen if self.allowed_dtypes is None else chosen & self.allowed_dtypes, key=str)


def _name(op: Any) -> str:
    if hasattr(op, "formatted_name"):
        return str(op.formatted_name)
    return "_".join(filter(None, [op.name, getattr(op, "variant_test_name", "")])).replace(".", "_")


def _row(site: Site, op: Any, dtype: Any) -> Row:
    arguments = {"op": op} if dtype is None else {"op": op, "dtype": dtype}
    return Row(arguments, partial(_decorators, site, op, dtype), shared=["op"])


def _decorators(site: Site, op: Any, dtype: Any, arguments: Arguments) -> list[Decorator]:
    if not hasattr(op, "get_decorators"):
        return list(getattr(op, "decorators", None) or ())
    generic_name = getattr(site.owner, "__name__", "").removesuffix(str(site.device_type).upper())
    return list(op.get_decorators(generic_name, site.name, site.device_type, dtype, arguments))


def _choose(rule: OpDTypes, op: Any, device_type: str) -> set[Any]:
    match rule:
        case OpDTypes.none:
            return {None}
        case OpDTypes.supported:
            return _forward(op, device_type)
        case OpDTypes.supported_backward:
            return _backward(op, device_type)
        case OpDTypes.unsupported:
            return set(_named(_COMMON_DTYPES)) - _forward(op, device_type)
        case OpDTypes.unsupported_backward:
            return set(_named(_COMMON_DTYPES)) - _backward(op, device_type)
        case OpDTypes.any_one:
            forward = _forward(op, device_type)
            return _first(forward & _backward(op, device_type) or forward)
        case OpDTypes.any_common_cpu_cuda_one:
            return _first(_forward(op, "cpu") & _forward(op, "cuda"))


def _forward(op: Any, device_type: str) -> set[Any]:
    return set(op.supported_dtypes(device_type) if hasattr(op, "supported_dtypes") else op.dtypes)


def _backward(op: Any, device_type: str) -> set[Any]:
    return set(op.supported_backward_dtypes(device_type) if hasattr(op, "supported_backward_dtypes") else ())


def _first(dtypes: Collection[Any]) -> set[Any]:
    """The most usual one. A quantized operator may have none of torch's list, and still gets a test."""
    usual = [dtype for dtype in _named(_COMMON_DTYPES + _LAST_RESORTS) if dtype in dtypes]
    return set((usual or sorted(dtypes, key=str))[:1])


def _named(names: Iterable[str]) -> list[Any]:
    import torch

    return [getattr(torch, name) for name in names]
