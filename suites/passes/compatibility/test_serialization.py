"""Quantized models survive being stored: within one process, and from one torch release to later ones."""

import io
import zipfile
from contextlib import nullcontext

import pytest
import torch

from qtest import instantiate_backend_tests, parametrize, subtest
from qtest.defects import known
from qtest.graph.diagnosis import sqnr
from qtest.graph.stages import tensors
from qtest.suites.passes.compatibility.models import DEFECTS, MODELS
from qtest.suites.passes.compatibility.routes import ROUTES
from qtest.suites.passes.compatibility.save_models import FOLDER


def case(*arguments):
    """The last two arguments name a model and a route."""
    *_, name, route = arguments
    flows = pytest.mark.flow(MODELS[name].flow, *["script"] * (route == "torchscript"))
    return subtest(arguments, name="_".join(arguments).replace(".", "_"), decorators=[flows])


def saved_cases():
    for path in sorted(FOLDER.glob("torch-*.zip")):
        with zipfile.ZipFile(path) as archive:
            members = [member.split("/") for member in archive.namelist()]
        yield from (
            case(path.stem.removeprefix("torch-"), *member) for member in members if member[1] in ROUTES
        )


@instantiate_backend_tests
class TestSerialization:
    @parametrize("name, route", [case(name, route) for name in MODELS for route in ROUTES])
    def test_round_trip(self, name, route):
        """A state dict goes into a model with other weights and ranges, so anything left out of it shows."""
        x, exact, model = MODELS[name].build()
        assert sqnr(tensors(exact)[0], tensors(model(x))[0]) > 20
        with known(DEFECTS[name, route]) if (name, route) in DEFECTS else nullcontext():
            loaded = ROUTES[route].round_trip(model, blank=lambda: MODELS[name].build()[2])
            torch.testing.assert_close(loaded(x), model(x), rtol=0, atol=0)

    @parametrize("release, name, route", saved_cases())
    def test_saved_by(self, release, name, route):
        """Engines and CPUs round differently, so outputs need only stay as near as quantization left them."""
        if torch.__version__ < release:
            pytest.skip(f"torch {torch.__version__} need not read what {release} saved")
        with zipfile.ZipFile(FOLDER / f"torch-{release}.zip") as archive:
            results = torch.load(io.BytesIO(archive.read(f"{name}/results")))
            model = ROUTES[route].load(
                io.BytesIO(archive.read(f"{name}/{route}")), lambda: MODELS[name].build()[2]
            )
        outputs = results["float"], results["quantized"], model(results["input"])
        for exact, then, now in zip(*map(tensors, outputs), strict=True):
            assert now.shape == then.shape and min(sqnr(exact, now), sqnr(then, now)) > sqnr(exact, then) - 6
