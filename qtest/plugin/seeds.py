"""Gives every session of a run the same seeds, so that a retry meets the same inputs."""

import sys
from random import Random
from typing import Any

import pytest

from qtest.protocol.journal import Emit
from qtest.triage.formats import events


def choose_seeds(config: pytest.Config, seed: int) -> None:
    """Must come before the plugins read their options."""
    option = config.option
    if getattr(option, "randomly_seed", None) == "default":
        option.randomly_seed = seed
    if str(getattr(option, "random_order_seed", "")).startswith("default:"):
        option.random_order_seed = f"default:{seed}"  # Without the prefix, it would turn shuffling on.
    if option.qtest_tier == "nightly" and option.qtest_seed is None:
        option.qtest_seed = seed


def seeds_in_use(config: pytest.Config) -> list[events.Seeded]:
    option = config.option
    seeds = {
        "--qtest-seed": option.qtest_seed,
        "--randomly-seed": getattr(option, "randomly_seed", None),
        "--hypothesis-seed": getattr(option, "hypothesis_seed", None),
    }
    if getattr(option, "random_order_enabled", False):
        seeds["--random-order-seed"] = option.random_order_seed.removeprefix("default:")
    return [events.Seeded(name, str(value)) for name, value in seeds.items() if value is not None]


class HypothesisSeed:
    """Does what ``--hypothesis-seed`` does, but keeps the saved examples, which that option turns off."""

    def __init__(self, emit: Emit, seed: int) -> None:
        self._emit = emit
        self._seed = seed
        self._draw: Any = None
        self._reported = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        core: Any = sys.modules.get("hypothesis.core")
        if self._draw is None and hasattr(core, "get_random_for_wrapped_test"):
            self._draw, core.get_random_for_wrapped_test = core.get_random_for_wrapped_test, self._random_for
            # Without its plugin, the printed command could not take the option.
            self._reported = not hasattr(item.config.option, "hypothesis_seed")

    def _random_for(self, test: Any, wrapped: Any) -> Any:
        random = self._draw(test, wrapped)
        if getattr(wrapped, "_hypothesis_internal_use_generated_seed", None) is None:
            return random  # The user chose its seed.
        wrapped._hypothesis_internal_use_generated_seed = self._seed
        if not self._reported:
            self._reported = True
            self._emit(events.Seeded("--hypothesis-seed", str(self._seed)))
        return Random(self._seed)
