import random

import pytest

from qtest.triage.incidents.signature import signature
from qtest.triage.incidents.volatile import normalise
from qtest.triage.model.results import Error


def same(one, other):
    return signature(one).matches(signature(other))


@pytest.mark.parametrize(
    ("template", "one", "other"),
    [
        ("TypeError: <Conv object at {}> is not callable", "0x7f3a9c", "0x55d0c1aa"),
        ("OSError: cannot open {}/model.pt", "/tmp/pytest-of-a/pytest-3/test_x0", "/tmp/tmp_k2j9x"),
        ("OSError: cannot open '{}'", "/tmp/tmpabcdefgh.pt", "/var/folders/x1/T/tmpzzyyxxww.pt"),
        ("OSError: cannot open '{}'", r"C:\Users\a\AppData\Local\Temp\abc", r"D:\a\_temp\xyz"),
        ("OSError: cannot open '{}'", "/tmp/abc/k3j2h", "/tmp/x"),
        ("ImportError: {}/lib/libtorch.so: undefined symbol", "/home/a/work", "/opt/runner-3/b"),
        ("TimeoutError: no answer after {}", "3.21s", "870ms"),
        ("RuntimeError: stale at {}", "2027-01-02T03:04:05.123Z", "2026-12-31 23:59:59"),
        ("RuntimeError: stale at {}", "Jun 17 17:54:33", "Sat Jan  2 03:04:05"),
        ("ConnectionError: {} refused", "127.0.0.1:50231", "10.0.0.12:443"),
        ("ConnectionError: localhost:{} refused", "50231", "8080"),
        ("AssertionError: SQNR {} is below 20", "19.73", "-2e-05"),
        ("AssertionError: max error {} exceeds 0.51", "3", "0.73"),
        ("AssertionError: tensor([{}]) differs", "1., 2., 3.", "-0.5"),
        (
            "RuntimeError: job {} lost",
            "4944e4ba-41ec-4cb0-9180-cdfa867c7280",
            "00000000-0000-0000-0000-000000000001",
        ),
        ("RuntimeError: container {} died", "3fa9c1d07b2e", "123456789012"),
        ("worker '{}' crashed", "gw0", "gw13"),
        ("{}assert 1 == 2", "AssertionError: ", ""),
    ],
)
def test_volatile_parts_do_not_count(template, one, other):
    assert same(Error(template.format(one)), Error(template.format(other)))


@pytest.mark.parametrize(
    ("template", "one", "other"),
    [
        ("{}: bad input", "ValueError", "TypeError"),
        ("KeyError: '{}'", "conv1", "conv2"),
        ("RuntimeError: expected {}", "int8", "int32"),
        ("OSError: [Errno {}]", "104", "111"),
        ("exited with {}", "0xC0000005", "0xC0000409"),
        ("HTTP Error {}", "404", "503"),
        ("exited with code {}", "1", "139"),
        ("AssertionError: got {}", "0.5", "nan"),
        ("No distribution for numpy=={}", "1.2.3", "2.0.1"),
        ("OSError: cannot open /tmp/x1/{}", "model.pt", "config.json"),
        ("RuntimeError: build failed\n{}", "missing symbol", "syntax error"),
        ("AssertionError: \n{}", "Arrays are not equal", "Shapes differ"),
    ],
)
def test_what_names_the_error_counts(template, one, other):
    assert not same(Error(template.format(one)), Error(template.format(other)))


def test_bare_asserts_differ_by_their_statement_but_not_by_its_line():
    def failing(statement, line):
        return Error(
            "assert 1 == 2", f"def test():\n>       {statement}\nE   assert 1 == 2\n\ntest_a.py:{line}: X"
        )

    assert same(failing("assert width == 2", 5), failing("assert width == 2", 50))
    assert not same(failing("assert width == 2", 5), failing("assert height == 2", 5))
    assert same(failing("assert width == 2", 5), Error("assert 1 == 2")), (
        "a log's summary line has no statement"
    )


def test_a_generic_message_is_told_apart_by_its_detail():
    assert not same(Error("exited with error", "No module named a"), Error("exited with error", "Segfault"))


def test_java_errors_without_a_message_differ_by_their_own_frame():
    def thrown(frame):
        trace = f"java.lang.AssertionError\n\tat org.junit.Assert.fail(Assert.java:87)\n\tat {frame}"
        return Error("java.lang.AssertionError", trace)

    assert same(thrown("a.B.check(B.java:5)"), thrown("a.B.check(B.java:50)"))
    assert not same(thrown("a.B.check(B.java:5)"), thrown("a.B.load(B.java:5)"))


def test_an_error_without_text_matches_nothing():
    assert not same(Error(""), Error(""))


def test_tokens_are_never_stored():
    assert "a1B2" not in normalise("401 for ghp_" + "a1B2" * 9)


def test_a_signature_is_its_own_signature():
    """That is what lets a quarantine entry hold either the error or its signature."""
    pieces = [
        "/tmp/a1/b.txt",
        "/home/x/y.py",
        "0x1f",
        "3.5s",
        "error",
        "code 2",
        "1.2.3",
        "[",
        "]",
        "gw1",
        "x",
        "7,",
    ]
    generator = random.Random(3)
    for _ in range(1000):
        once = normalise(" ".join(generator.choices(pieces, k=6)))
        assert normalise(once) == once


def test_every_spelling_of_a_measurement_is_taken_out():
    generator = random.Random(6)
    for _ in range(2000):
        value = generator.uniform(-1, 1) * 10 ** generator.randint(-25, 25)
        spelled = format(value, generator.choice(["", ".3f", ".0f", "e", ".12g", ",.2f"]))
        assert normalise(f"off by {spelled}, limit={spelled}.") in (
            "off by <n>, limit=<n>.",
            "off by <n>, limit=<n>",
        )


def test_one_helpers_error_differs_by_the_statement_of_the_test_that_met_it():
    def failing(statement):
        return Error("KeyError: 'x'", f">   {statement}\n_ _ _\n>   return table[key]\nE   KeyError: 'x'")

    assert not same(failing("first_step()"), failing("last_step()"))
