"""Names that moved under ``torch.ao`` still work from their old places, as the same objects."""

import inspect
from importlib import import_module
from pathlib import Path

import pytest
import torch

from qtest import instantiate_parametrized_tests, parametrize

pytestmark = pytest.mark.flow("eager")

NEVER_MOVED = {"ABC", "default_eval_fn"}
RENAMED = {
    "quantized._reference": "quantized.reference",
    "quantization._numeric_suite": "ns._numeric_suite",
    "fx.fusion_patterns": "fx.fuse_handler",
    "fx.quantization_patterns": "fx.quantize_handler",
    "fx.quantization_types": "utils",
}


def each_module(*packages, fx=False):
    """Parametrizes over the modules that are on disk, so that one which torch adds is checked too."""
    root = Path(torch.__file__).parent
    paths = [path for package in packages for path in sorted((root / package).rglob("*.py"))]
    names = [
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__") for path in paths
    ]
    chosen = [
        name for name in names if ("fx" in name) == fx and name != "quantization._quantized_conversions"
    ]
    return parametrize("old", chosen or [None], name_fn=lambda name: str(name).replace(".", "_"))


def assert_moved(old):
    if old is None:
        pytest.skip(f"torch {torch.__version__} has dropped this old namespace")
    new = old
    for before, after in RENAMED.items():
        new = new.replace(before, after)
    exported = {
        name: value
        for name, value in vars(import_module(f"torch.{old}")).items()
        if not name.startswith("__") and not inspect.ismodule(value) and name not in NEVER_MOVED
    }
    moved = import_module(f"torch.ao.{new}")
    for name, value in exported.items():
        # A few names have moved on again, and say where to.
        home = moved if hasattr(moved, name) else import_module(value.__module__)
        assert getattr(home, name) is value and home.__name__.startswith("torch.ao."), name
    assert exported or not hasattr(moved, "__all__")


@instantiate_parametrized_tests
class TestAOMigrationQuantization:
    @each_module("quantization")
    def test_module(self, old):
        assert_moved(old)


@pytest.mark.flow("fx")
@instantiate_parametrized_tests
class TestAOMigrationQuantizationFx:
    @each_module("quantization", fx=True)
    def test_module(self, old):
        assert_moved(old)


@instantiate_parametrized_tests
class TestAOMigrationNNQuantized:
    @each_module("nn/quantized", "nn/quantizable", "nn/qat")
    def test_module(self, old):
        assert_moved(old)


@instantiate_parametrized_tests
class TestAOMigrationNNIntrinsic:
    @each_module("nn/intrinsic")
    def test_module(self, old):
        assert_moved(old)


@instantiate_parametrized_tests
class TestAOMigrationLazyPackages:
    def test_subpackage_is_imported_on_first_use(self):
        assert torch.ao.nn.__getattr__("qat") is import_module("torch.ao.nn.qat")
        for package in (torch.ao.nn, torch.ao.nn.intrinsic):
            with pytest.raises(AttributeError, match="has no attribute 'absent'"):
                package.__getattr__("absent")
