import pytest


@pytest.fixture(autouse=True)
def _outside_the_checkout(tmp_path, monkeypatch):
    """Keeps this project's own configuration out of the tests."""
    monkeypatch.chdir(tmp_path)
