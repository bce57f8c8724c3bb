"""What the quantization suites need from their environment."""

import gc
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from qtest.generation.backends import INSTALL_TORCH, leave_missing_engine

SUITES = Path(__file__).resolve().parent
# `python -m pytest` in this folder puts it on the path, where its torchao/ would pass for torchao itself.
sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != SUITES]

ADVICE = (
    "is deprecated",
    "be deprecated",
    "must share the same quantization parameters",
    "may have accuracy issues on CPU",
    "has poor numerical accuracy",
    "Skip the quantization config",
    "The TorchScript type system",
)


class Unavailable(pytest.Module):
    """A suite that cannot be imported. It is an error, because a run of nothing but skips would pass."""

    def collect(self):
        raise self.CollectError(f"The quantization suites need torch and NumPy: {INSTALL_TORCH}")


def pytest_configure(config):
    # Suites may use our markers before they have imported anything else of ours.
    config.pluginmanager.import_plugin("qtest.plugin.backends")
    # The suites use what torch deprecates or advises against on purpose, and would bury their result in it.
    config.addinivalue_line("filterwarnings", f"ignore:.*({'|'.join(ADVICE)})")
    config.addinivalue_line("filterwarnings", "ignore::UserWarning:torch.*")


def pytest_pycollect_makemodule(module_path, parent):
    if not (find_spec("torch") and find_spec("numpy")):
        return Unavailable.from_parent(parent, path=module_path)
    gc.disable()  # Until collection ends, nearly all that is made stays alive.
    import torch

    # Before any suite runs a kernel: workers share the cores, and a fork hangs once threads have run.
    torch.set_num_threads(1)
    leave_missing_engine()
    return None


def pytest_collection_finish(session):
    gc.freeze()  # torch and the items live to the end, yet each full collection would walk over them.
    gc.enable()
    if all(item.path.resolve().is_relative_to(SUITES) for item in session.items):
        stop_capturing_logs(session.config)


def stop_capturing_logs(config):
    """pytest attaches to dozens of torch's loggers six times in each test. They write to stderr anyway."""
    is_asked_for = any(value for name, value in vars(config.option).items() if name.startswith("log_"))
    if not is_asked_for and config.pluginmanager.has_plugin("logging-plugin"):
        config.pluginmanager.unregister(name="logging-plugin")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("torchao") and not find_spec("torchao"):
        pytest.skip(f"torchao is not installed: {INSTALL_TORCH}")
