"""Seeded logs made of the lines that the parsers look for, cut, joined and damaged at random."""

import random

import pytest

from qtest.triage.logs import reading
from qtest.triage.logs.lines import MAX_TEXT
from qtest.triage.logs.rules import builtin_rules

FRAGMENTS = [example.encode() for rule in builtin_rules() for example in rule.examples]
REPORTS = b"""\
=== FAILURES ===
=== RERUNS ===
=== test session starts ===
___ test_a[1] (i=1) ___
___ ERROR collecting a.py ___
E
E     File "a.py", line 1
a.py::test_a RERUN
a.py::test_a PASSED
RERUN a.py::test_a
SUBFAILED(i=1) a.py::test_a[1] - x
== 2 failed, 1 error in 1s ==
Retrying single test...
ERROR: test_a (a.A)
test_a (a.A) ... ok
  File "a.py", line 1, in test_a
Ran 1 test in 0s
OK
[ RUN      ] A.B
[       OK ] A.B (0 ms)
 1 FAILED TEST
    --- FAIL: TestSum/a (0s)
---- a stdout ----
failures:""".split(b"\n")
SEPARATORS = [b"\n"] * 12 + [b"\r\n", b"\r", b"", b"\n\n", b"\x1b[", b"\xff\n", b" " * 1200, b"\x00"]


def random_log(rng):
    parts = []
    for _ in range(rng.randrange(60)):
        fragment = rng.choice(rng.choice([FRAGMENTS, REPORTS]))
        parts += [fragment[: rng.randrange(80)] if rng.random() < 0.1 else fragment, rng.choice(SEPARATORS)]
    return b"".join(parts)


@pytest.mark.parametrize("seed", range(8))
def test_any_log_gives_a_sound_explanation(read, monkeypatch, seed):
    rng = random.Random(seed)
    for _ in range(100):
        monkeypatch.setattr(reading, "CHUNK_BYTES", rng.choice([50, 400, 2**18]))
        log = random_log(rng)
        explanation = read(log)
        for finding in filter(None, (explanation.best, *explanation.others)):
            assert 1 <= finding.line <= log.count(b"\n") + 1
            assert len(finding.text) <= MAX_TEXT
            assert finding.context[finding.line - finding.context_start].strip() == finding.text
            assert "\x1b" not in "".join(finding.context)
        for tries in explanation.tests.tries.values() if explanation.tests else ():
            assert tries[0].outcome.failing


@pytest.mark.parametrize("seed", range(3))
def test_a_compiler_error_is_never_lost_or_excused(read, seed):
    rng = random.Random(seed)
    error = "new.c:1:1: error: the change broke this"
    for _ in range(100):
        before = b"\n".join(rng.choices(FRAGMENTS, k=rng.randrange(30)))
        explanation = read(before + f"\n##[group]Run make\n{error}\nExited with code 2\n".encode())
        assert error in [finding.text for finding in (explanation.best, *explanation.others)]
        assert explanation.best.cause != "infra"
