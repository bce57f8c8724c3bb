"""The backends that tests run on: whether each is present, why not, and how to switch to it."""

import platform
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import metadata
from typing import Any

ENGINES = ("x86", "fbgemm", "qnnpack", "onednn")
ENTRY_POINTS = "qtest.backends"
SINGLE_DEVICES = ("cpu", "meta", "lazy")
"""Device types that every build of torch has, and that take no index."""
INSTALL_TORCH = "pip install 'qtest[torch]'"


@dataclass(frozen=True)
class Backend:
    """A quantized engine, a device, or both.

    ``name`` ends the names of its tests and is their marker. ``engine`` is a value of
    ``torch.backends.quantized.engine``, or None to leave that alone. A backend that is not ``default``
    serves only the classes that ask for it. ``probe`` returns a further reason why it cannot run here,
    if there is one, and ``context`` is entered around each of its tests.
    """

    name: str
    engine: str | None = None
    device: str = "cpu"
    default: bool = True
    probe: Callable[[], str | None] = field(default=lambda: None, repr=False)
    context: Callable[[], AbstractContextManager[object]] = field(default=nullcontext, repr=False)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", self.name):
            raise ValueError(f"a backend's name must be letters, digits and underscores, not {self.name!r}")

    def __str__(self) -> str:
        return self.name

    @property
    def device_type(self) -> str:
        return self.device.partition(":")[0]

    def missing(self) -> str | None:
        """Why this backend cannot run here, or None if it can."""
        return _why_missing(self)

    @contextmanager
    def activated(self) -> Iterator[None]:
        """Switches to the engine, and back to the earlier one whatever the body has done to it."""
        import torch

        quantized = torch.backends.quantized
        before = quantized.engine
        try:
            if self.engine:
                quantized.engine = self.engine
            with self.context():
                yield
        finally:
            if before in quantized.supported_engines:  # torch may start on "none", and refuses to go back.
                quantized.engine = before


@cache
def _why_missing(backend: Backend) -> str | None:
    try:
        import torch
    except (ImportError, OSError) as error:
        return f"torch cannot be imported ({error}): {INSTALL_TORCH}"
    engines = torch.backends.quantized.supported_engines
    if backend.engine and backend.engine not in engines:
        return f"torch {torch.__version__} has no {backend.engine} engine here, only {', '.join(engines)}"
    # Arm's wheels list these engines too, and their kernels then die of an illegal instruction.
    if backend.engine in ("x86", "fbgemm") and platform.machine().lower() not in ("x86_64", "amd64"):
        return f"the {backend.engine} engine needs an x86 CPU, not {platform.machine()}"
    if not device_count(backend.device_type):
        return f"torch {torch.__version__} finds no {backend.device_type} device"
    return backend.probe()


def leave_missing_engine() -> None:
    """Switches to qnnpack if the current engine cannot run here. Arm's wheels start on x86."""
    import torch

    quantized = torch.backends.quantized
    if Backend("current", quantized.engine).missing() and "qnnpack" in quantized.supported_engines:
        quantized.engine = "qnnpack"


def device_count(device_type: str) -> int:
    import torch

    if device_type in SINGLE_DEVICES:
        return 1
    module: Any = getattr(torch, device_type, None)
    return module.device_count() if hasattr(module, "is_available") and module.is_available() else 0


class Registry:
    """The declared backends. Each gets its test ids on every host, present or not."""

    def __init__(self) -> None:
        self._backends = {name: Backend(name, engine=name) for name in ENGINES}
        self._backends["cuda"] = Backend("cuda", device="cuda", default=False)
        self._loaded = False
        self._first_user: str | None = None

    def add(self, backend: Backend) -> None:
        if self._backends.get(backend.name) == backend:
            return
        if backend.name in self._backends:
            raise ValueError(f"another backend is already registered as {backend.name!r}")
        if backend.default and self._first_user:
            raise ValueError(
                f"the backend {backend.name!r} comes too late: {self._first_user} has been instantiated "
                f"without it. Register it in the top conftest.py or as a {ENTRY_POINTS} entry point."
            )
        self._backends[backend.name] = backend

    def names(self) -> list[str]:
        """Loads no entry point, so it is safe while a vendor's module is itself being imported."""
        return list(dict.fromkeys([*self._backends, *map(_name_of, self._entry_points)]))

    def all(self) -> dict[str, Backend]:
        if not self._loaded:
            self._loaded = True
            for entry in self._entry_points:
                self.add(_load(entry))
        return dict(self._backends)

    def defaults_for(self, cls: type) -> list[str]:
        """The default backends. A later one would be lost to ``cls``, so it is refused from now on."""
        names = [name for name, backend in self.all().items() if backend.default]
        self._first_user = self._first_user or cls.__name__
        return names

    @cached_property
    def _entry_points(self) -> list[metadata.EntryPoint]:
        return sorted(metadata.entry_points(group=ENTRY_POINTS), key=_name_of)


def _name_of(entry: metadata.EntryPoint) -> str:
    return re.sub(r"\W", "_", entry.name)


def _load(entry: metadata.EntryPoint) -> Backend:
    """A vendor's package that fails to import is a missing backend, not the end of every other test."""
    name = _name_of(entry)
    try:
        backend = entry.load()
    except Exception as error:
        reason = f"{entry.value} cannot be loaded: {error}"
        return Backend(name, probe=lambda: reason)
    if not isinstance(backend, Backend) or backend.name != name:
        raise ValueError(
            f"the entry point {entry.value} must be a qtest.Backend named {name!r}, not {backend!r}"
        )
    return backend


REGISTRY = Registry()


def register_backend(backend: Backend) -> Backend:
    """Declares a backend. Call it before test modules are imported, as a top ``conftest.py`` does."""
    REGISTRY.add(backend)
    return backend
