"""Writes docs/defects.md from the records: ``python -m qtest.defects.page > docs/defects.md``."""

from collections.abc import Iterator
from itertools import groupby

from qtest.defects import ENGINES, Defect, Severity, catalog
from qtest.defects.backends import ANY_BACKEND
from qtest.defects.selection import serious_first

INTRODUCTION = """\
# Known defects of torch and torchao

The suites have found {count} defects in quantized kernels, modules and passes. They stand here with the
serious ones first.

| Severity | Meaning | torch | torchao |
|---|---|---|---|
{counts}

The stated limits are not counted as defects. `python -m qtest.defects.page > docs/defects.md` writes this
page from the records.

## Replay them on your torch

```sh
qtest defects                                     # all of them
qtest defects conv_pickle --format json           # some of them, by id
qtest defects --severity silent --backend qnnpack --operator conv
qtest defects conv_pickle --script > report.py    # for a bug report
```

The filters are `--severity` (`silent`, `crash`, `refusal` or `limit`), `--project`, `--release`, `--backend`
and `--operator`. A script needs only torch, and torchao where the defect does. It fails while the defect is
present, and its header has your versions and CPU, and what the replay gave there.

Each defect is replayed in a process of its own, on each of its backends, after a control: the same code
without the trigger, which must pass. The exit code is 0 whatever is found.

| Status | Meaning |
|---|---|
| `reproduces` | The control passes and the replay fails with the recorded symptom, on at least one backend. |
| `fixed` | The replay passes. |
| `not on this CPU` | The replay passes, and the defect needs a certain kind of CPU. |
| `not in this release` | The replay passes, and the defect came with a later release. |
| `unavailable` | The engine, or a package that the replay needs, is not installed. |
| `inconclusive` | The control fails, or the replay fails in another way. |

The JSON is a list of objects with `id`, `op`, `backends`, `summary`, `severity`, `project`, `since`,
`fixed_in`, `condition`, `cpu`, `workaround`, `reproduces`, `status` and `findings`, which holds the status
and message of each backend.

## What a record excuses

A record lets a failure through only if the operator or model, backend and symptom are those that it names,
the release is in its range, and its replay reproduces on the same machine. A wrong result must also be the
one that the record predicts, unless the record says why none can be. Everything else still fails, so a check
returns by itself once torch is fixed. Each workaround below runs as a test. [Operators](operators.md#known-
defects) shows how to add a record.
"""
SECTIONS = {
    Severity.SILENT: (
        "Silent wrong results",
        "A result is wrong, or invalid input is taken, and nothing is raised.",
    ),
    Severity.CRASH: ("Crashes", "The process dies."),
    Severity.REFUSAL: ("Refusals", "Valid input raises an error."),
    Severity.LIMIT: ("Stated limits", "What is not promised, such as the last digit of a rounding."),
}


def page() -> str:
    count = sum(defect.severity is not Severity.LIMIT for defect in catalog())
    return "\n".join([INTRODUCTION.format(count=count, counts="\n".join(_counts())), *_sections()])


def _counts() -> Iterator[str]:
    for severity, (title, meaning) in SECTIONS.items():
        projects = [defect.project for defect in catalog() if defect.severity is severity]
        link = f"[{title}](#{title.lower().replace(' ', '-')})"
        yield f"| {link} | {meaning} | {projects.count('torch')} | {projects.count('torchao')} |"


def _sections() -> Iterator[str]:
    for severity, defects in groupby(serious_first(catalog()), key=lambda defect: defect.severity):
        yield f"## {SECTIONS[severity][0]}\n"
        yield from map(_entry, defects)


def _entry(defect: Defect) -> str:
    is_everywhere = set(defect.backends) in ({ANY_BACKEND}, set(ENGINES))
    backends = "every engine" if is_everywhere else ", ".join(defect.backends)
    until = f"until fixed in {defect.fixed_in}" if defect.fixed_in else "and later"
    facts = {
        "Where": f"`{defect.op}` on {backends}, {defect.project} {defect.since} {until}.",
        "When": defect.condition,
        "CPU": defect.cpu,
        "Symptom": " or ".join(dict.fromkeys(symptom.label for symptom in defect.symptoms)) + ".",
        "Workaround": defect.workaround,
        "Report": defect.report and f"<{defect.report}>",
    }
    lines = [f"- {name}: {text}" for name, text in facts.items() if text]
    return "\n".join([f"### `{defect.id}`\n", f"{defect.summary}\n", *lines, ""])


if __name__ == "__main__":
    print(page(), end="")
