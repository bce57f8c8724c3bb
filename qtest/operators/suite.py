"""The test templates, which give every record the same checks on every backend."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, TypeVar

import pytest
import torch

import qtest
from qtest.defects import end_as_known, label_known, unsupported
from qtest.generation.backends import Backend
from qtest.generation.running import seed_global_generators, state
from qtest.operators.axes import Axes
from qtest.operators.judge import Judge, Kernels, KernelsInProcess, PreparedCase
from qtest.operators.message import failure_message
from qtest.operators.record import Operator
from qtest.parametrization import instantiate_parametrized_tests, parametrize

Suite = TypeVar("Suite", bound=type)

# Each method of `Axes` that becomes a test, and the records that it has cases for.
TEMPLATES: dict[str, Callable[[Axes], object]] = {
    "values": lambda axes: True,
    "layouts": lambda axes: any(axes.layouts()),
    "reuse": lambda axes: axes.operator.prepare,
    "invalid": lambda axes: axes.operator.invalid,
    "mixtures": lambda axes: True,
    "threads": lambda axes: axes.has_large_cases,
}
NIGHTLY = ("mixtures", "threads")


def instantiate_operator_tests(
    operators: Sequence[Operator],
    *,
    per_backend: bool = True,
    share_samples: bool = False,
    in_child: bool = True,
) -> Callable[[Suite], Suite]:
    """Fills a plain class with tests named ``test_<axis>_<operator>_<backend>``.

    Operators that ignore the engine can do without ``per_backend``: they run once, on the current one.
    With ``share_samples`` all backends get the same samples, which are drawn and worked out once; no
    ``sample`` or ``reference`` may then look at the backend. Python code that cannot crash can do
    without ``in_child``.
    """
    checker = Checker(share_samples, in_child)

    def instantiate(suite: Suite) -> Suite:
        all_axes = [Axes(operator, seed=0) for operator in operators]
        for axis, fits in TEMPLATES.items():
            if fitting := [axes.operator for axes in all_axes if fits(axes)]:
                for_each = parametrize("operator", fitting, name_fn=lambda each: each.label)
                test = for_each(_template(axis, checker, per_backend))
                setattr(suite, f"test_{axis}", pytest.mark.nightly(test) if axis in NIGHTLY else test)
        setattr(suite, "teardown_class", classmethod(lambda _: checker.close()))  # noqa: B010
        if per_backend:
            return qtest.instantiate_backend_tests(suite)
        return instantiate_parametrized_tests(suite)

    return instantiate


class Checker:
    """Checks operators in one child process per backend, which lives until `close`."""

    def __init__(self, share_samples: bool = False, in_child: bool = True) -> None:
        self._share_samples = share_samples
        self._kernels: dict[str, Kernels] = defaultdict(Kernels if in_child else KernelsInProcess)
        self._threaded_kernels: dict[str, Kernels] = defaultdict(Kernels)
        self._shared: dict[str, list[PreparedCase]] = {}
        self._shared_for: tuple[str, int] | None = None

    def check(self, operator: Operator, axis: str, backend: Backend) -> None:
        __tracebackhide__ = True
        qtest.label(op=operator.name)
        if backend.device_type != "cpu":
            pytest.fail(
                f"the backend {backend.name} is on {backend.device}, and operator tests run on the CPU only. "
                "Register it with default=False, and see `qtest.operators.devices` for accelerators.",
                pytrace=False,
            )
        if not operator.is_on_current_backend():
            unsupported(f"{backend.name} has no {operator.name}")
        if operator.needs:
            import_module(operator.needs)
        kernels = (self._threaded_kernels if axis == "threads" else self._kernels)[backend.name]
        verdict = Judge(operator, kernels).judge_prepared(self._cases(operator, axis))
        if verdict.faults:
            raise AssertionError(failure_message(operator, backend, verdict.faults))
        if known := [defect for _, defect in verdict.known]:
            label_known(known)
            if not verdict.passed and not verdict.limited:
                end_as_known(known)

    def close(self) -> None:
        self._shared.clear()
        for kernels in (*self._kernels.values(), *self._threaded_kernels.values()):
            kernels.retire()

    def _cases(self, operator: Operator, axis: str) -> list[PreparedCase]:
        """One axis runs on all backends before the next, so only its cases are kept.

        The nightly axes have too many to keep, and gain by meeting other samples on each backend.
        """
        if not self._share_samples or axis in NIGHTLY:
            return _prepared(operator, axis, int(qtest.rng().integers(2**63)))
        if self._shared_for != (axis, state().seed):
            self._shared_for, self._shared = (axis, state().seed), {}
        if operator.name not in self._shared:
            seed = zlib.crc32(f"{state().seed} {operator.name} {axis}".encode())
            self._shared[operator.name] = _prepared(operator, axis, seed)
        return self._shared[operator.name]


def _prepared(operator: Operator, axis: str, seed: int) -> list[PreparedCase]:
    return [PreparedCase(operator, case) for case in getattr(Axes(operator, seed), axis)()]


def _template(axis: str, checker: Checker, per_backend: bool) -> Callable[..., None]:
    def on_backend(self: Any, operator: Operator, backend: Backend) -> None:
        __tracebackhide__ = True
        checker.check(operator, axis, backend)

    def on_current_engine(self: Any, operator: Operator) -> None:
        __tracebackhide__ = True
        seed_global_generators("cpu")
        checker.check(operator, axis, Backend(torch.backends.quantized.engine))

    test: Callable[..., None] = on_backend if per_backend else on_current_engine
    test.__name__ = test.__qualname__ = f"test_{axis}"
    test.__doc__ = getattr(Axes, axis).__doc__
    return test
