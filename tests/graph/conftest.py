import pytest


@pytest.fixture
def fbgemm(monkeypatch):
    """One engine and one seed, so that these tests of the toolkit give the same numbers everywhere."""
    import torch

    if "fbgemm" not in torch.backends.quantized.supported_engines:
        pytest.skip("this build of torch has no fbgemm engine")
    monkeypatch.setattr(torch.backends.quantized, "engine", "fbgemm")
    torch.manual_seed(0)
