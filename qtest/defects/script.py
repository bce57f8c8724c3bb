"""Writes a defect as a script for a bug report, which needs nothing of qtest."""

import platform
import textwrap
from collections.abc import Iterator
from contextlib import nullcontext

import torch

from qtest.defects.backends import backend_named
from qtest.defects.inlining import standalone
from qtest.defects.record import Defect
from qtest.defects.replay import installed_release
from qtest.defects.survey import Survey

WIDTH = 110
LONGEST_DETAIL = 600


def script(survey: Survey) -> str:
    """It fails while the defect is present on any of the surveyed backends. Its header says what was seen."""
    defect = survey.defect
    imports, definitions = standalone(defect.replay)
    modules = filter(None, ["platform", "warnings", "torch", defect.project, defect.needs])
    imports = list(dict.fromkeys([*(f"import {module}" for module in modules), *imports]))
    header = (
        textwrap.fill(line, WIDTH, initial_indent="# ", subsequent_indent="#   ") for line in _facts(survey)
    )
    parts = ["\n".join([*header, *imports]), *definitions, "\n".join(_main(defect, list(survey.findings)))]
    return "\n\n\n".join(parts) + "\n"


def _facts(survey: Survey) -> Iterator[str]:
    defect = survey.defect
    yield f"{defect.op}: {defect.summary}"
    yield f"When: {defect.condition}"
    for name, text in {"CPU": defect.cpu, "Workaround": defect.workaround, "Report": defect.report}.items():
        if text:
            yield f"{name}: {text}"
    versions = {"torch": str(torch.__version__)}
    if survey.affected:
        versions[defect.project] = installed_release(defect)
    releases = " and ".join(f"{project} {version}" for project, version in versions.items())
    cpu = f"{platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"
    yield f"With {releases} on {cpu}: {survey.status}."
    for detail in dict.fromkeys(finding.detail for finding in survey.findings.values() if finding.detail):
        backends = ", ".join(name for name, finding in survey.findings.items() if finding.detail == detail)
        yield f"Backend {backends}: {textwrap.shorten(detail, LONGEST_DETAIL)}"
    for name in survey.findings:
        if backend_named(name).context is not nullcontext:
            yield f"The script lacks the `context` of the backend {name}: enter that around it."


def _main(defect: Defect, backends: list[str]) -> Iterator[str]:
    projects = dict.fromkeys(["torch", defect.project])
    versions = "".join(f"'{project}', {project}.__version__, " for project in projects)
    yield f"print({versions}'on', platform.machine(), torch.backends.cpu.get_cpu_capability(), flush=True)"
    yield "warnings.simplefilter('ignore')"
    engines = list(dict.fromkeys(filter(None, (backend_named(name).engine for name in backends))))
    calls = [
        "torch.manual_seed(0)",
        f"{defect.replay.__name__}(False)  # The control, which passes.",
        "torch.manual_seed(0)",
        f"{defect.replay.__name__}(True)",
    ]
    if engines:
        yield f"engines = [each for each in {engines} if each in torch.backends.quantized.supported_engines]"
        yield "assert engines, 'this build of torch has none of the affected engines'"
        yield "for engine in engines:"
        calls = ["print('engine', engine, flush=True)", "torch.backends.quantized.engine = engine", *calls]
        calls = [f"    {call}" for call in calls]
    yield from calls
    yield "print('The defect does not show here.')"
