"""Writes docs/defects.md from the records: ``python -m qtest.defects.page > docs/defects.md``."""

from collections.abc import Iterator
from itertools import groupby

from qtest.defects import ENGINES, Defect, catalog

INTRODUCTION = """\
# Known defects of torch

The suites have found these {count} defects in torch's quantized kernels and quantization passes. This page is
generated from their records by `python -m qtest.defects.page > docs/defects.md`.

## Replay them on your torch

```sh
qtest defects                                 # all of them
qtest defects conv_pickle --format json       # some of them, by id
```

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

The JSON is a list of objects with `id`, `op`, `backends`, `summary`, `reproduces`, `status`, `condition`,
`workaround` and `findings`, which holds the status and message of each backend.

## What a record excuses

A record lets a failure through only if the operator, backend, sample and symptom are those that it names,
the torch release is in its range, and its replay reproduces on the same machine. Everything else still
fails, so a check returns by itself once torch is fixed.
[Operators](operators.md#known-defects) shows how to add a record.
"""
AREAS = {"kernels": "Kernels and modules", "passes": "Passes and tools"}


def page() -> str:
    return "\n".join([INTRODUCTION.format(count=len(catalog())), *_sections()])


def _sections() -> Iterator[str]:
    for area, title in AREAS.items():
        yield f"## {title}\n"
        for family, defects in groupby(sorted(catalog(area), key=_family), key=_family):
            yield f"### {family}\n"
            yield from map(_entry, defects)


def _family(defect: Defect) -> str:
    return defect.replay.__module__.rpartition(".")[2].replace("_", " ").capitalize()


def _entry(defect: Defect) -> str:
    backends = "every engine" if set(defect.backends) == set(ENGINES) else ", ".join(defect.backends)
    releases = f"{defect.project} {defect.since} " + (
        f"until fixed in {defect.fixed_in}" if defect.fixed_in else "and later"
    )
    facts = {
        "Where": f"`{defect.op}` on {backends}, {releases}.",
        "When": defect.condition,
        "CPU": defect.cpu,
        "Symptom": " or ".join(dict.fromkeys(symptom.label for symptom in defect.symptoms)) + ".",
        "Workaround": defect.workaround,
        "Report": defect.report and f"<{defect.report}>",
    }
    lines = [f"- {name}: {text}" for name, text in facts.items() if text]
    return "\n".join([f"#### `{defect.id}`\n", f"{defect.summary}\n", *lines, ""])


if __name__ == "__main__":
    print(page(), end="")
