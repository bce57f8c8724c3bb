import pytest

from qtest.suites.passes.pt2e.shortcuts import take_shortcuts


def pytest_configure(config):
    config.addinivalue_line("markers", "unabridged: PT2E traces all its patterns, as it does for users")


@pytest.fixture(autouse=True)
def _pattern_shortcuts(request, monkeypatch):
    flows = [flow for marker in request.node.iter_markers("flow") for flow in marker.args]
    if "pt2e" in flows and not request.node.get_closest_marker("unabridged"):
        take_shortcuts(monkeypatch)


@pytest.fixture
def tools():
    """``torchao.quantization.pt2e``, which takes seconds to import, and so is not imported with a suite."""
    from torchao.quantization import pt2e
    from torchao.quantization.pt2e import learnable_fake_quantize, quantize_pt2e  # noqa: F401

    return pt2e
