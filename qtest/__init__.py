"""Quantization tests on real kernels, and the runner that loses none of them.

Every command passes through this module, so each name is imported only when it is first used.
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from qtest.api import *  # noqa: F403
    from qtest.checking import check as check
else:

    def __getattr__(name):
        if name == "check":  # It stands above all that the rest of the API is built from.
            return import_module("qtest.checking").check
        # "from qtest import cli" asks here before it looks for a submodule.
        if name != "__all__" and (name.startswith("_") or find_spec(f"{__name__}.{name}")):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        api = import_module("qtest.api")
        if entry_point := sys.modules.get("pytest_qtest"):
            entry_point.load_plugins()  # Now, because the importing module may use our markers next.
        if name not in ("__all__", *api.__all__):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(api, name)

    def __dir__():
        return [*import_module("qtest.api").__all__, "check"]
