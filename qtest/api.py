"""The names that ``qtest`` exports. Importing them imports neither torch nor pytest."""

from qtest.backends import Backend, register_backend
from qtest.per_backend import instantiate_backend_tests
from qtest.running import label, rng, tier

__all__ = ["Backend", "instantiate_backend_tests", "label", "register_backend", "rng", "tier"]
