"""Which quantization flows the installed torch has, and why the others are gone.

torch is retiring its flows one at a time. The suites and ``qtest doctor`` both ask here, so a retired
flow is always reported with the same reason. Importing this module does not import torch.
"""

import re
from dataclasses import dataclass
from importlib import import_module, metadata

from qtest.defects import unsupported
from qtest.generation.backends import Backend


@dataclass(frozen=True)
class FlowSupport:
    """How to tell whether a flow is installed.

    ``entry_points`` are ``module:name`` pairs that must all exist. ``advice`` ends the reason otherwise.
    """

    name: str
    title: str
    entry_points: tuple[str, ...]
    advice: str = "torch is moving quantization to torchao"
    retired: bool = False
    """No supported release has it, so installing one would not help."""

    @property
    def distribution(self) -> str:
        return self.entry_points[0].partition(".")[0]

    def why_missing(self) -> str | None:
        """The reason that the flow cannot be tested, or None if it can. This imports the flow."""
        absent = next((entry for entry in self.entry_points if not _exists(entry)), None)
        if absent is None:
            return None
        try:
            release = f"{self.distribution} {metadata.version(self.distribution)}"
        except metadata.PackageNotFoundError:
            if self.retired:
                return f"{self.title} is gone: {self.advice}"
            return f"{self.title} needs {self.distribution}, which is not installed; install qtest[torch]"
        return f"{self.title} is gone: {release} has no {absent.replace(':', '.')}; {self.advice}"

    def owns(self, error: ImportError) -> bool:
        """Whether a failed import was after one of this flow's modules, or a package above or below one."""
        name = re.match(r"cannot import name '(\w+)'", str(error))
        wanted = f"{error.name}.{name[1]}." if name else f"{error.name}."
        modules = (entry.partition(":")[0] + "." for entry in self.entry_points)
        return any(module.startswith(wanted) or wanted.startswith(module) for module in modules)


def _exists(entry_point: str) -> bool:
    """Only absence counts: a module that is there and fails to import is a defect, and raises."""
    module, _, name = entry_point.partition(":")
    try:
        return hasattr(import_module(module), name)
    except ModuleNotFoundError as error:
        if f"{module}.".startswith(f"{error.name}."):
            return False
        raise


_AO = "torch.ao.quantization"
_TORCHAO_ADVICE = "install a torchao release that has it"

FLOWS = {
    flow.name: flow
    for flow in (
        FlowSupport("eager", "eager mode quantization", (f"{_AO}:prepare", f"{_AO}:convert")),
        FlowSupport(
            "fx",
            "FX graph mode quantization",
            (f"{_AO}.quantize_fx:prepare_fx", f"{_AO}.fx:convert", f"{_AO}.backend_config:BackendConfig"),
        ),
        FlowSupport("script", "TorchScript quantization", (f"{_AO}.quantize_jit:quantize_jit",)),
        FlowSupport(
            "pt2e",
            "PT2E quantization",
            ("torchao.quantization.pt2e.quantize_pt2e:prepare_pt2e",),
            _TORCHAO_ADVICE,
        ),
        FlowSupport("quantize_", "torchao's quantize_", ("torchao.quantization:quantize_",), _TORCHAO_ADVICE),
        FlowSupport(
            "numeric_suite",
            "the numeric suite",
            (
                "torch.ao.ns._numeric_suite:compare_weights",
                "torch.ao.ns._numeric_suite_fx:extract_weights",
                "torch.ao.ns.fx.utils:compute_sqnr",
            ),
        ),
        FlowSupport(
            "model_report", "the model report", (f"{_AO}.fx._model_report.model_report:ModelReport",)
        ),
        FlowSupport(
            "dbr",
            "define-by-run quantization",
            (f"{_AO}._quantize_dbr:prepare",),
            "no supported release has it, and PT2E took its place",
            retired=True,
        ),
    )
}


def why_missing(flow: str) -> str | None:
    """The reason that the named flow cannot be tested here, or None if it can. "jit" means "script"."""
    flow = "script" if flow == "jit" else flow
    if flow not in FLOWS:
        raise ValueError(f"unknown flow {flow!r}; expected one of {', '.join(FLOWS)}")
    return FLOWS[flow].why_missing()


def explain_import_error(error: ImportError) -> str | None:
    """The reason for a failed import, if a missing flow accounts for it."""
    reasons = (flow.why_missing() for flow in FLOWS.values() if flow.owns(error))
    return next(filter(None, reasons), None)


def require_cpu(backend: Backend | None) -> None:
    """Skip the running test on a backend of another device, where it would pass without running there."""
    if backend and backend.device_type != "cpu":
        unsupported(f"the flows run on the CPU, not on {backend.device}")
