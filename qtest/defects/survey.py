"""What the replays of one defect on all its backends add up to."""

import gc
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module

from qtest.defects.record import Defect
from qtest.defects.replay import Finding, Status, installed_release, replay


@dataclass(frozen=True)
class Survey:
    defect: Defect
    findings: dict[str, Finding]

    @property
    def affected(self) -> list[str]:
        return self._with(Status.REPRODUCES)

    @property
    def status(self) -> str:
        """A defect that needs a certain CPU cannot be called fixed for passing on this one."""
        if self.affected:
            return "reproduces"
        if self._with(Status.INCONCLUSIVE):
            return "inconclusive"
        if not self._with(Status.ABSENT):
            return "unavailable"
        version = installed_release(self.defect)
        if self.defect.starts_after(version):
            return "not in this release"
        is_absent_by_cpu = self.defect.is_in_release(version) and not self.defect.is_due_on_this_cpu
        return "not on this CPU" if is_absent_by_cpu else "fixed"

    def _with(self, status: Status) -> list[str]:
        return [backend for backend, finding in self.findings.items() if finding.status is status]


def survey(defect: Defect, backends: Sequence[str] = ()) -> Survey:
    """On these of its backends, or on all."""
    return Survey(defect, {backend: replay(defect, backend) for backend in backends or defect.backends})


def share_slow_imports() -> None:
    """Imports what tracing and comparing import on first use, which would cost each replay a second."""
    for module in ("torch._inductor", "torch._dynamo", "torch.ao.quantization.quantize_fx"):
        with suppress(ImportError):  # The replays that need it will say so.
            import_module(module)
    gc.freeze()
