"""``python -m suites.passes.compatibility.save_models`` stores every model with the installed torch.

Run it once for each release that later ones must be able to read, and commit the archive.
"""

import io
import zipfile
from pathlib import Path

import torch

from qtest.suites.passes.compatibility.models import DEFECTS, MODELS
from qtest.suites.passes.compatibility.routes import ROUTES

FOLDER = Path(__file__).with_name("saved")
# A packaged graph module records where the torch that saved it was installed.
LEFT_OUT = {*DEFECTS, ("fx_reference", "package")}


def save_models(archive):
    """Each model by each route that works, and beside them its input with the float and quantized outputs."""
    torch.backends.quantized.engine = "x86"
    torch.manual_seed(0)
    for name, stored in MODELS.items():
        x, exact, model = stored.build()
        with archive.open(f"{name}/results", "w") as file:
            torch.save({"input": x, "float": exact, "quantized": model(x)}, file)
        for route in ROUTES:
            if (name, route) not in LEFT_OUT:
                file = io.BytesIO()
                ROUTES[route].save(model, file)
                archive.writestr(
                    f"{name}/{route}", _without_sources(file) if route == "torchscript" else file.getvalue()
                )


def _without_sources(file):
    """TorchScript's debug records quote torch's source, with the paths of the machine that saved them."""
    stripped = io.BytesIO()
    with zipfile.ZipFile(file) as source, zipfile.ZipFile(stripped, "w") as target:
        for name in source.namelist():
            if not name.endswith(".debug_pkl"):
                target.writestr(name, source.read(name))
    return stripped.getvalue()


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    release = torch.__version__.partition("+")[0]
    with zipfile.ZipFile(FOLDER / f"torch-{release}.zip", "w", zipfile.ZIP_DEFLATED) as opened:
        save_models(opened)
