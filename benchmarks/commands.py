"""How long the commands take on small inputs, where starting up is all that there is to do."""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figure import QTEST, Figure, cost
from benchmarks.junit import write_report


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_report(folder / "job.xml", 50)
        (folder / "job.log").write_text("compiling\n" * 500 + "a.c:1:1: error: expected ';'\n")
        jobs = [{"name": "test", "conclusion": "failure", "junit": ["job.xml"], "log": "job.log"}]
        (folder / "run.json").write_text(json.dumps({"id": "1", "commit": "c", "jobs": jobs}))
        peer = cost([sys.executable, "-m", "pytest", "--version", "--version"], folder, repeat=5)
        for arguments, code in (
            ("--help", 0),
            ("triage job.xml", 1),
            ("triage job.xml --format html", 1),
            ("explain job.log", 0),
            ("record . --history h", 0),
            ("triage . --history h", 1),
            ("history --history h", 0),
        ):
            ours = cost([*QTEST, *arguments.split()], folder, repeat=5, expect=code)
            yield Figure(f"`qtest {arguments}`, small", str(ours), "starting pytest", str(peer))
