"""The backends that a record names: torch's engines, and whatever else has been registered."""

from collections.abc import Iterable

from qtest.generation.backends import ENGINES, REGISTRY, Backend
from qtest.generation.running import state

ANY_BACKEND = "any"
"""Named by a defect that does not depend on the engine, and so is replayed once."""


def check_backends(record: str, names: Iterable[str]) -> None:
    registered = REGISTRY.names()
    for name in names:
        if name not in (*registered, ANY_BACKEND):
            raise ValueError(f"{record}: `backends` names {name!r}, which is none of {', '.join(registered)}")


def current_backends() -> set[str]:
    """The names that apply to a call made now: the engine's, and that of the running test's backend."""
    import torch

    return set(filter(None, [ANY_BACKEND, torch.backends.quantized.engine, vendor_backend()]))


def vendor_backend() -> str | None:
    """The name of the running test's backend, if that is not just one of torch's engines."""
    backend = state().backend
    return backend.name if backend and backend.name not in ENGINES else None


def backend_named(name: str) -> Backend:
    return Backend(name) if name == ANY_BACKEND else REGISTRY.all()[name]
