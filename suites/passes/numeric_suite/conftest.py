"""Shared set-up of the numeric suite's tests."""

import functools

import pytest


@pytest.fixture(autouse=True, scope="package")
def tables_built_once():
    """The matcher rebuilds its table of fusions for every node, which would be most of each test's time."""
    from torch.ao.ns.fx import graph_matcher, mappings

    from qtest.graph.fx import native_backend

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(
            graph_matcher, "get_reversed_fusions", functools.cache(graph_matcher.get_reversed_fusions)
        )
        monkeypatch.setattr(mappings, "get_native_backend_config", native_backend)
        yield
