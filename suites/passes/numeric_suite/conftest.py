"""Shared set-up of the numeric suite's tests."""

import functools

import pytest


@pytest.fixture(autouse=True)
def fusions_built_once(monkeypatch):
    """The matcher rebuilds its table of fusions for every node, which would be most of each test's time."""
    from torch.ao.ns.fx import graph_matcher

    monkeypatch.setattr(
        graph_matcher, "get_reversed_fusions", functools.cache(graph_matcher.get_reversed_fusions)
    )
