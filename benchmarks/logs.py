"""How often ``qtest explain`` picks a right line and cause, and how fast it reads."""

import gzip
import hashlib
import json
import re
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.figure import Figure, cost, data_folder
from qtest.triage.logs import explain
from qtest.triage.logs.lines import text_of
from qtest.triage.logs.rules import builtin_rules, spellings
from qtest.triage.model.findings import Cause, Finding

LARGE_BYTES = 300_000_000
PLAIN_RE_BYTES = 1_000_000
EXPLAIN = (sys.executable, "-m", "qtest", "explain", "--format", "json")
LAST_ERROR = 'last line that says "error" or "fail", exit codes aside'
NETWORK_WORDS = "any line with a network or disk error"

_ERROR_WORD = re.compile(rb"^(?!.*(?:exit code|finished: )).*(?:error|fail)")

Label = dict[str, Any]


def measure() -> Iterable[Figure]:
    data = data_folder()
    with TemporaryDirectory() as scratch:
        yield from _speed("a verbose pytest log", _pytest_log(), Path(scratch))
        if data is None:
            yield Figure("Log accuracy", "not measured: the labelled logs are absent (--data)", "", "")
            return
        folder = data / "logs"
        labels = [json.loads(line) for line in (folder / "labels.jsonl").read_text("utf-8").splitlines()]
        real = b"".join((folder / label["file"]).read_bytes() for label in labels)
        yield from _speed("the labelled logs end to end", real, Path(scratch))
    found = {label["file"]: explain(folder / label["file"]).best for label in labels}
    labels.sort(key=lambda label: hashlib.sha256(label["file"].encode()).digest())
    third = round(len(labels) / 3)
    for name, part in (("development", labels[third:]), ("held-out", labels[:third]), ("all", labels)):
        yield from _accuracy(name, part, found, folder)


def _accuracy(
    name: str, labels: list[Label], found: dict[str, Finding | None], folder: Path
) -> Iterator[Figure]:
    bests = [(label, found[label["file"]]) for label in labels]
    yield Figure(
        f"Right line, {name} logs",
        _share([best is not None and best.line in label["lines"] for label, best in bests]),
        LAST_ERROR,
        _share([_last_error(folder / label["file"]) in label["lines"] for label in labels]),
    )
    for title, causes in (
        ("Infrastructure found", {"infra"}),
        ("Called infra wrongly", {"test", "build", "lint"}),
    ):
        part = [(label, best) for label, best in bests if label["cause"] in causes]
        yield Figure(
            f"{title}, {name} logs",
            _share([best is not None and best.cause is Cause.INFRA for _, best in part]),
            NETWORK_WORDS,
            _share([_has_network_words(folder / label["file"]) for label, _ in part]),
        )


def _share(outcomes: list[bool]) -> str:
    return f"{sum(outcomes)} of {len(outcomes)} ({sum(outcomes) / len(outcomes):.0%})"


def _last_error(path: Path) -> int:
    lines = enumerate(path.read_bytes().lower().split(b"\n"), 1)
    return max((number for number, line in lines if _ERROR_WORD.search(line)), default=0)


def _has_network_words(path: Path) -> bool:
    words = rb"(?i)connection (?:reset|refused)|timed out|could not resolve host|50[23] \w|no space left"
    return re.search(words, path.read_bytes()) is not None


def _pytest_log() -> bytes:
    line = "2027-01-02T03:04:05.0000000Z tests/test_ops.py::TestOps::test_add_{}_x86 PASSED [0.01s] [ 42%]\n"
    return "".join(map(line.format, range(100_000))).encode()


def _speed(name: str, sample: bytes, scratch: Path) -> Iterator[Figure]:
    """Whole processes, by CPU time. Plain ``re`` is so slow that it reads only a part."""
    plain, packed = scratch / "large.log", scratch / "large.log.gz"
    copies = LARGE_BYTES // len(sample) + 1
    for path, content in ((plain, sample), (packed, gzip.compress(sample, 6))):
        with path.open("wb") as file:
            for _ in range(copies):
                file.write(content)
    baseline = f"{_plain_re_speed(sample):.2f} MB/s"
    for form, path in (("plain", plain), ("gzip", packed)):
        run = cost([*EXPLAIN, path], repeat=1)
        ours = f"{copies * len(sample) / 1e6 / run.cpu:.0f} MB/s in {run.megabytes:.0f} MB"
        yield Figure(f"Explain 300 MB of {name}, {form}", ours, "plain `re`, same rules", baseline)


def _plain_re_speed(sample: bytes) -> float:
    """Every rule's texts as one regular expression, then its pattern, on every line."""
    rules = [
        (re.compile("|".join(map(re.escape, spellings(rule)))).search, rule.compile())
        for rule in builtin_rules()
        if rule.text
    ]
    lines = sample.split(b"\n")[:: max(1, len(sample) // PLAIN_RE_BYTES)]
    start = time.process_time()
    for text in map(text_of, lines):
        any(has_text(text) and search(text) for has_text, search in rules)
    return sum(map(len, lines)) / 1e6 / (time.process_time() - start)
