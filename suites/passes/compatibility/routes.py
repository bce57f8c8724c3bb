"""The ways in which users store a quantized model."""

import io
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import package


@dataclass(frozen=True)
class Route:
    """``save(model, file)``, and ``load(file, blank)`` where ``blank`` makes a model to load into."""

    save: Callable
    load: Callable

    def round_trip(self, model, blank):
        file = io.BytesIO()
        self.save(model, file)
        return self.load(io.BytesIO(file.getvalue()), blank)


def _load_state_dict(file, blank):
    model = blank()
    model.load_state_dict(torch.load(file, weights_only=False))
    return model


def _save_package(model, file):
    with package.PackageExporter(file) as exporter:
        exporter.extern("**")
        exporter.save_pickle("model", "model.pkl", model)


ROUTES = {
    "state_dict": Route(lambda model, file: torch.save(model.state_dict(), file), _load_state_dict),
    "pickle": Route(torch.save, lambda file, _: torch.load(file, weights_only=False)),
    "torchscript": Route(
        lambda model, file: torch.jit.save(torch.jit.script(model), file),
        lambda file, _: torch.jit.load(file),
    ),
    "package": Route(
        _save_package, lambda file, _: package.PackageImporter(file).load_pickle("model", "model.pkl")
    ),
}
