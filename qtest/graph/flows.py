"""The flows by name. Each is imported on demand, so that one which torch has removed harms no other."""

from collections.abc import Callable
from importlib import import_module

from qtest.graph.stages import Stages

STATIC = ("fx_static", "fx_qat", "eager_static", "eager_qat", "script_static", "script_traced")
WEIGHTS_AHEAD = (
    "fx_dynamic",
    "fx_weight_only",
    "eager_dynamic",
    "eager_weight_only",
    "script_dynamic",
    "script_traced_dynamic",
)
"""The flows that quantize only the weights ahead of time, and so need no calibration."""
PT2E = ("pt2e_static", "pt2e_qat")
"""torchao's flows, with its x86 quantizer. They do not use the engine."""


def flow(name: str) -> Callable[..., Stages]:
    """The function that takes a float model and its batches through the named flow."""
    names = STATIC + WEIGHTS_AHEAD + PT2E
    if name not in names:
        raise ValueError(f"unknown flow {name!r}; choose from {', '.join(names)}")
    family, _, function = name.partition("_")
    found: Callable[..., Stages] = getattr(import_module(f"qtest.graph.{family}"), function)
    return found
