"""The record of a module, which is checked as built and after each way of saving and restoring it."""

from collections.abc import Callable
from typing import Any

from qtest.catalog.operators.builders.packed import LIMITS, MOST_SETTINGS
from qtest.operators import UNUSUAL_LAYOUTS, Arguments, Draw, Operator

ROUTES = ("state_dict", "deepcopy", "pickle")
RESTORE = """\
import copy, io
saved = io.BytesIO()
if route == "deepcopy":
    module = copy.deepcopy(module)
elif route == "pickle":
    torch.save(module, saved)
    module = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
elif route == "state_dict":
    torch.save(module.state_dict(), saved)
    module = blank()
    module.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=False))"""


def module(
    name: str, constructor: str, filling: str, call: str, sample: Callable[..., Arguments], **fields: Any
) -> Operator:
    """``filling`` is source that gives a blank module the sample's parameters. The class is ``name``,
    under ``torch.ao`` and up to any colon.

    The kernels have their own records, so a module keeps only the samples that reach its Python code.
    """

    def routed(draw: Draw, route: str = "", **options: Any) -> Arguments:
        return {**sample(draw, **options), "route": route}

    blank = f"blank = lambda **more: torch.ao.{name.partition(':')[0]}({constructor}, **more)"
    variants = [*fields.pop("variants", ()), *({"route": route} for route in ROUTES)]
    return Operator(
        name=name,
        call="\n".join([blank, "module = blank()", filling, RESTORE, call]),
        sample=routed,
        variants=variants,
        without=[*MOST_SETTINGS, "above_vector", *UNUSUAL_LAYOUTS],
        limits=LIMITS,
        **fields,
    )
