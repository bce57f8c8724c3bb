import tempfile
import warnings

import pytest
import torch


@pytest.fixture(autouse=True)
def engine(monkeypatch, tmp_path):
    """Selects an engine. The default is fbgemm, whose kernels are the same on every CPU that has it."""

    def select(name):
        if name not in torch.backends.quantized.supported_engines:
            pytest.skip(f"this build of torch has no {name} engine")
        monkeypatch.setattr(torch.backends.quantized, "engine", name)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    select("fbgemm" if "fbgemm" in torch.backends.quantized.supported_engines else "qnnpack")
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        yield select
