"""What a test may ask about the run that it is part of: its tier, its random numbers, its labels."""

import hashlib
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

    from qtest.generation.backends import Backend


@dataclass(frozen=True)
class State:
    """Process-wide, like the engine, so that threads started by a test see it too."""

    tier: str = "default"
    seed: int = 0
    # File stem, class and name: the same from any folder, in any worker and under either runner.
    test: str | None = None
    backend: "Backend | None" = None
    properties: list[tuple[str, object]] = field(default_factory=list)


_state = State()


def state() -> State:
    return _state


@contextmanager
def changed(**changes: Any) -> Iterator[None]:
    """Changes fields of the state for a while."""
    global _state
    before, _state = _state, replace(_state, **changes)
    try:
        yield
    finally:
        _state = before


def tier() -> str:
    """``"default"`` or ``"nightly"``. It can be asked while a test module is being imported."""
    return _state.tier


def rng(*keys: object) -> "np.random.Generator":
    """A new generator that depends only on the running test's id, the run's seed and ``keys``."""
    import numpy as np

    return np.random.default_rng(_seed(*keys))


def label(**labels: object) -> None:
    """Attaches labels such as ``op`` or ``known_defect`` to the running test's result."""
    properties = _state.properties
    properties[:] = [*(pair for pair in properties if pair[0] not in labels), *labels.items()]


def fresh_seed() -> int:
    """For the nightly tier, which is to meet other samples each night."""
    return random.SystemRandom().randrange(1, 10**9)


def seed_global_generators(device_type: str) -> None:
    """Seeds Python, NumPy and torch from the running test's id, so that any case replays alone."""
    seed_loaded_generators(_seed(), accelerators=device_type != "cpu")


def seed_loaded_generators(seed: int, accelerators: bool = True) -> None:
    """Seeds Python, and NumPy and torch if they have been imported."""
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        # torch.manual_seed also records a stack per device.
        (torch if accelerators else torch.default_generator).manual_seed(seed)


def _seed(*keys: object) -> int:
    if _state.test is None:
        raise RuntimeError(
            "qtest.rng() needs a running test. Build random data inside the test, not while the module "
            "is imported; under unittest, the class needs instantiate_backend_tests."
        )
    text = repr((_state.seed, _state.test, *keys))
    if " at 0x" in repr(keys):
        raise ValueError(f"qtest.rng{keys!r}: a key holds an address, which differs in each process")
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 1
