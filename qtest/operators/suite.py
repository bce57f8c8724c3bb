"""The test templates, which give every record the same checks on every backend."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, TypeVar

import pytest
import torch

import qtest
from qtest.defects import end_as_known, label_known, unsupported
from qtest.defects.isolation import Worker
from qtest.generation.backends import Backend
from qtest.generation.running import seed_global_generators
from qtest.operators.axes import Axes
from qtest.operators.execution import execute
from qtest.operators.judge import Judge, Kernels
from qtest.operators.message import failure_message
from qtest.operators.record import Operator
from qtest.parametrization import instantiate_parametrized_tests, parametrize

Suite = TypeVar("Suite", bound=type)


def _has_layouts(operator: Operator) -> bool:
    return any(Axes(operator, seed=0).layouts())


# Each method of `Axes` that becomes a test, and the records that it has cases for.
TEMPLATES: dict[str, Callable[[Operator], object]] = {
    "values": lambda operator: True,
    "layouts": _has_layouts,
    "reuse": lambda operator: operator.prepare,
    "invalid": lambda operator: operator.invalid,
    "mixtures": lambda operator: True,
}


def instantiate_operator_tests(
    operators: Sequence[Operator], *, per_backend: bool = True
) -> Callable[[Suite], Suite]:
    """Fills a plain class with tests named ``test_<axis>_<operator>_<backend>``.

    The kernels run in one child process per backend, which lives as long as the class's tests do.
    Operators that ignore the engine can do without ``per_backend``: they run once, on the current one.
    """
    workers: dict[str, Kernels] = {}

    def retire_workers(_: type) -> None:
        for worker in workers.values():
            worker.retire()

    def instantiate(suite: Suite) -> Suite:
        for axis, fits in TEMPLATES.items():
            if fitting := [operator for operator in operators if fits(operator)]:
                test = parametrize("operator", fitting, name_fn=lambda each: each.label)(
                    _template(axis, workers, per_backend)
                )
                setattr(suite, f"test_{axis}", pytest.mark.nightly(test) if axis == "mixtures" else test)
        setattr(suite, "teardown_class", classmethod(retire_workers))  # noqa: B010
        return (
            qtest.instantiate_backend_tests(suite) if per_backend else instantiate_parametrized_tests(suite)
        )

    return instantiate


def _template(axis: str, workers: dict[str, Kernels], per_backend: bool) -> Callable[..., None]:
    def on_backend(self: Any, operator: Operator, backend: Backend) -> None:
        __tracebackhide__ = True
        check(operator, axis, backend, workers.setdefault(backend.name, Worker(execute)))

    def on_current_engine(self: Any, operator: Operator) -> None:
        __tracebackhide__ = True
        seed_global_generators("cpu")
        on_backend(self, operator, Backend(torch.backends.quantized.engine))

    test: Callable[..., None] = on_backend if per_backend else on_current_engine
    test.__name__ = test.__qualname__ = f"test_{axis}"
    test.__doc__ = getattr(Axes, axis).__doc__
    return test


def check(operator: Operator, axis: str, backend: Backend, kernels: Kernels) -> None:
    __tracebackhide__ = True
    qtest.label(op=operator.name)
    engine = torch.backends.quantized.engine
    if not operator.is_on_current_backend():
        unsupported(f"{backend.name} has no {operator.name}")
    if operator.needs:
        import_module(operator.needs)
    cases = getattr(Axes(operator, int(qtest.rng().integers(2**63))), axis)()
    verdict = Judge(operator, kernels).judge(cases)
    if verdict.faults:
        raise AssertionError(failure_message(operator, backend.name, engine, verdict.faults))
    if known := [defect for _, defect in verdict.known]:
        label_known(known)
        if not verdict.passed and not verdict.limited:
            end_as_known(known)
