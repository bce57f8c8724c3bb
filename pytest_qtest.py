"""The pytest entry point, which is loaded into every run of every project in the environment.

So it only declares options. The plugins in ``qtest.plugin`` are loaded once an option asks for them,
or once the tests have imported the part of qtest that they serve.
"""

import sys

import pytest

# Each plugin, the module whose import calls for it, and the options that do.
PLUGINS = {
    "qtest.plugin.generation": ("qtest.parametrization.family", ()),
    "qtest.plugin.backends": (
        "qtest.generation.running",
        ("qtest_tier", "qtest_seed", "qtest_require_backends", "qtest_require_backend"),
    ),
    "qtest.plugin.sharding": (None, ("qtest_shard", "qtest_plan")),
}

# For a plugin that is loaded in the middle of a test, because that test is the first to use qtest.
CURRENT_ITEM = pytest.StashKey[pytest.Item]()

_running: list[pytest.Config] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("qtest").addoption
    add("--qtest-tier", choices=["default", "nightly"], help="nightly adds slower tests and more samples.")
    add("--qtest-seed", type=int, metavar="N", help="Mixed into each test's own seed (default: 0).")
    add(
        "--qtest-require-backends",
        action="store_true",
        default=None,
        help="Fail, rather than skip, the tests of a default backend that is missing.",
    )
    add(
        "--qtest-require-backend",
        action="append",
        metavar="NAME",
        help="The same for one backend, such as cuda. May be repeated.",
    )
    add("--qtest-shard", metavar="I/N", help="Run only shard I of N, counting from 1.")
    add("--qtest-plan", metavar="FILE", help="The shard plan that 'qtest plan' wrote.")


def pytest_configure(config: pytest.Config) -> None:
    _running.append(config)
    config.add_cleanup(lambda: _running.remove(config))
    load_plugins()


def pytest_collectstart() -> None:
    load_plugins()


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Module | pytest.Class, name: str, obj: object) -> object:
    if name == "qtest" and obj is sys.modules.get("qtest"):
        getattr(obj, "tier", None)  # A bare "import qtest" in a test module counts as a use.
    if load_plugins():  # The module has only just been imported, and the new plugins must see this name.
        return collector.ihook.pytest_pycollect_makeitem(collector=collector, name=name, obj=obj)
    return None


def pytest_runtest_setup(item: pytest.Item) -> None:
    item.config.stash[CURRENT_ITEM] = item


def load_plugins() -> bool:
    """Loads the plugins that the current run has come to need, and says whether there were any."""
    if not _running:
        return False
    config = _running[-1]
    needed = [
        plugin
        for plugin, (module, options) in PLUGINS.items()
        if not config.pluginmanager.has_plugin(plugin)
        and (module in sys.modules or any(getattr(config.option, name) is not None for name in options))
    ]
    for plugin in needed:
        config.pluginmanager.import_plugin(plugin)
    return any(map(config.pluginmanager.has_plugin, needed))
