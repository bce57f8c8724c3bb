import gzip
import random
import tracemalloc
from contextlib import suppress
from pathlib import Path

import pytest

from qtest.triage.errors import InputError
from qtest.triage.model.ids import reproduce
from qtest.triage.readers.junit import chunks, parser, read_junit
from tests.triage.build import junit


def read(content, name="report.xml"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_junit(Path(name))


def outcomes(results):
    tests = [*results.passed, *results.tries]
    return {test: " ".join(attempt.outcome for attempt in results.tries_of(test)) for test in tests}


def case(children="", attributes=""):
    return f'<testcase classname="C" name="t" time="1" {attributes}>{children}</testcase>'


FAILED = case('<failure message="no"/>')


@pytest.mark.parametrize(
    ("elements", "expected"),
    [
        (case(), "passed"),
        (case("<system-out>error: only chatter</system-out>"), "passed"),
        (case("<error/>"), "failed"),
        (case("<skipped/><failure/>"), "failed"),
        (case("<skipped/>"), "skipped"),
        (case('<skipped type="pytest.xfail"/>'), "xfailed"),
        (case('<skipped message="Unable to find executable"/>', 'status="notrun"'), "failed"),
        (case(attributes='status="disabled"'), "skipped"),
        (case(attributes='status="run" result="suppressed"'), "skipped"),
        (case(attributes='status="FAILED"'), "failed"),
        (
            case("<flakyFailure><stackTrace>x</stackTrace></flakyFailure><flakyError/>"),
            "failed failed passed",
        ),
        (case("<failure/><rerunFailure/><rerunError/>"), "failed failed failed"),
        (case("<rerunFailure/>"), "failed"),
        (case("<rerun/>"), "failed passed"),
        (FAILED + FAILED + case(), "failed failed passed"),
        (case() + FAILED + case(), "passed passed failed"),
        (case("<failure/>", 'file="a.js"') + case("", 'file="b.js"'), "passed failed"),
        (FAILED + case() + case(), "passed passed failed"),
        (
            case("<error message=\"failed on setup with &quot;worker 'gw0' crashed while running&quot;\"/>"),
            "crashed",
        ),
    ],
)
def test_what_elements_mean(elements, expected):
    results = read(f"<testsuite>{elements}</testsuite>")
    assert (outcomes(results), results.gaps) == ({"C::t": expected}, [])


@pytest.mark.parametrize(
    "report",
    [
        f'<testsuite name="Mocha Tests">{FAILED}{case()}</testsuite>',
        f'<testsuites name="jest tests"><testsuite name="a.js">{FAILED}{case()}</testsuite></testsuites>',
        f"<testsuites><testsuite>{FAILED}</testsuite><testsuite>{case()}</testsuite></testsuites>",
    ],
)
def test_a_passing_namesake_is_no_retry(report):
    assert outcomes(read(report)) == {"C::t": "passed failed"}


@pytest.mark.parametrize(("header", "expected"), [(1, "failed passed"), (2, "passed passed")])
def test_pytest_repeats_are_retries_unless_the_header_counts_them(header, expected):
    results = read(f'<testsuite name="pytest" tests="{header}">{case()}{case()}</testsuite>')
    assert list(outcomes(results).values()) == [expected]


def test_call_and_teardown_failures_are_one_try():
    teardown = case('<error message="failed on teardown with &quot;OSError: busy&quot;"/>')
    ((attempt,),) = read(f'<testsuite name="pytest" tests="2">{FAILED}{teardown}</testsuite>').tries.values()
    assert [(error.message, error.where) for error in attempt.errors] == [
        ("no", ""),
        ("OSError: busy", "teardown"),
    ]


@pytest.mark.parametrize(
    ("suite", "attributes", "test", "command"),
    [
        (
            "pytest",
            'classname="a.test_b.TestC.TestD" name="t[x::y]"',
            "a/test_b.py::TestC::TestD::t[x::y]",
            None,
        ),
        ("pytest", 'classname="a.b" name="t"', "a/b.py::t", "pytest a/b.py::t"),
        ("pytest", 'classname="" name="a.test_b"', "a/test_b.py", "pytest a/test_b.py"),
        ("pytest", 'classname="v1.2.Case" file="v1.2/Case.py" name="t"', "v1.2/Case.py::t", None),
        (
            "s",
            'classname="test_b.TestC" name="t (i=1)"',
            "test_b.py::TestC::t (i=1)",
            "pytest test_b.py::TestC::t",
        ),
        ("s", 'classname="org.BTest" name="t"', "org.BTest::t", ""),
        ("s", 'name="t"', "s::t", ""),
        ("s-20270101100000", 'name="t"', "s::t", ""),
        ("s-20270101100000", 'name="setUpClass (a.test_b.TestC)"', "a/test_b.py::TestC::setUpClass", None),
        ("pytest", 'classname="b" name="t[$(id) \']"', "b.py::t[$(id) ']", "pytest 'b.py::t[$(id) '\"'\"']'"),
    ],
)
def test_ids_and_commands(suite, attributes, test, command):
    results = read(f'<testsuite name="{suite}"><testcase {attributes}/></testsuite>')
    assert list(results.passed) == [test]
    assert command in (None, reproduce(test, results.rerun_command))


def test_cases_count_at_any_depth_and_suite_errors_are_kept():
    inner = f'<testsuite>{case()}</testsuite><error message="no db"/>'
    results = read(f"<testsuites><testsuite>{inner}</testsuite></testsuites>")
    assert (list(results.passed), [error.message for error in results.errors]) == (["C::t"], ["no db"])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("declared", "encoding"),
    [
        ("UTF-8", "utf-8"),
        ("UTF-8", "utf-8-sig"),
        ("UTF-16", "utf-16"),
        ("UTF-16BE", "utf-16-be"),
        ("ISO-8859-1", "latin-1"),
        ("windows-1252", "cp1252"),
    ],
)
def test_encodings(declared, encoding, pack):
    content = f'<?xml version="1.0" encoding="{declared}"?>{junit({"test_é": None})}'.encode(encoding)
    assert list(read(pack(content)).passed) == ["tests/test_conv.py::TestConv::test_é"]


@pytest.mark.parametrize(
    ("declared", "encoding", "cause"),
    [
        ("UTF-8", "utf-16", "encoding .* is incorrect"),
        ("Shift_JIS", "shift_jis", "encodings are not supported"),
    ],
)
def test_an_encoding_that_cannot_be_read_is_named_as_the_cause(declared, encoding, cause):
    with pytest.raises(InputError, match=cause):
        read(f'<?xml version="1.0" encoding="{declared}"?>{junit({"a": None})}'.encode(encoding))


@pytest.mark.parametrize("spaces", range(0, 64, 3))
def test_colours_and_control_characters_hide_nothing(spaces, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK", 32)
    coloured = case('<failure message="&#27;[31mred&#x1B;[0m">\x1b[1m\0bold&#7;</failure>')
    results = read(f"\n<testsuite>{' ' * spaces}{coloured}</testsuite>")
    (error,) = results.tries["C::t"][0].errors
    assert (error.message, error.detail, results.gaps) == ("red", "bold", [])


def test_an_error_has_the_line_that_an_editor_shows():
    passes = "".join(f'<testcase classname="C" name="t{number}"/>\n' for number in range(40))
    results = read(f"<testsuite>\n{passes}".encode() + b'<testcase classname="C" name="\xff"/></testsuite>')
    assert len(results.passed) == 40 and "line 42," in results.gaps[0]


@pytest.mark.parametrize("filler", ["x", "é'&quot;量"])
def test_a_huge_attribute_keeps_its_ends_and_no_more(filler):
    message = f"first{filler * (20_000_000 // len(filler))}last"
    results = read(f"<testsuite>{case(f'<failure message={chr(34)}{message}{chr(34)}/>')}</testsuite>")
    (error,) = results.tries["C::t"][0].errors
    assert (error.message[:5], error.message[-4:], results.gaps) == ("first", "last", [])


def test_secrets_are_masked_as_they_are_read():
    token = "ghp_" + "a1B2" * 9
    passes = "".join(f'<testcase classname="C" name="t[{token}{end}]"/>' for end in "ab")
    failed = case(f'<failure message="{token}">{token}</failure><system-out>{token}</system-out>')
    results = read(f"<testsuite>{passes}{failed}</testsuite>")
    assert len(results) == 3 and token not in repr(results)


def test_a_test_that_catch2_allows_to_fail_is_an_expected_failure():
    allowed = case('<skipped message="TEST_CASE tagged with !mayfail"/><failure message="a == b"/>')
    assert outcomes(read(f"<testsuite>{allowed}</testsuite>")) == {"C::t": "xfailed"}


@pytest.mark.parametrize(("name", "others"), [("[1] EUR", ""), ("rounds", case() + case())])
def test_gradles_namesakes_are_no_retries(name, others):
    twins = (FAILED + case()).replace('"t"', f'"{name}"')
    assert outcomes(read(f"<testsuite>{twins}{others}</testsuite>"))[f"C::{name}"] == "passed failed"


def test_huge_output_is_clipped_as_it_streams():
    Path("big.xml").write_text(
        f"<testsuite>{case('<failure>first' + 'x' * 40_000_000 + 'last</failure>')}</testsuite>"
    )
    tracemalloc.start()
    (error,) = read_junit(Path("big.xml")).tries["C::t"][0].errors
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (error.detail[:5], error.detail[-4:]) == ("first", "last")
    assert peak < 20_000_000


def test_every_cut_leaves_a_gap_and_invents_no_pass():
    whole = junit({"a": None, "b": "AssertionError: b", "c": None})
    for end in range(len("<testsuites>"), len(whole)):
        results = read(whole[:end])
        assert results.gaps
        assert len(results.passed) == whole[:end].count('"0.25"></testcase>')
        assert len(results.tries) == ('AssertionError: b"/>' in whole[:end])


@pytest.mark.parametrize(
    ("report", "gap"),
    [
        (f'<testsuite>{case()}<testcase time="0"/></testsuite>', "no name"),
        (f'<testsuite failures="1">{case()}</testsuite>', "header counts failures"),
        ("<testsuite>" * 500, "nested deeper"),
        (f"<testsuite><testcase name='t'><failure>{'<b>' * 500}", "nested deeper"),
        (f"<testsuite>{case()}</testsuite><testsuite>{FAILED}</testsuite>", "damaged"),
    ],
)
def test_reports_that_are_not_whole(report, gap):
    assert gap in read(report).gaps[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no element found"),
        ("<coverage/>", "root element is <coverage>"),
        ('<!DOCTYPE a [<!ENTITY e "x">]><testsuite>&e;</testsuite>', "entities are never expanded"),
        ('<?xml version="1.0" encoding="klingon"?><testsuite/>', "klingon"),
    ],
)
def test_what_is_no_report_is_refused_by_name(content, cause):
    with pytest.raises(InputError, match=f"report.xml.*{cause}"):
        read(content)


@pytest.mark.parametrize(
    ("time", "seconds"), [("1,250", 1.25), ("2,503.5", 2503.5), ("nan", 0), ("-1", 0), ("", 0)]
)
def test_durations(time, seconds):
    report = f'<testsuite>{case()}<testcase classname="C" name="u" time="{time}"/></testsuite>'
    assert read(report).passed["C::u"] == seconds


def test_any_nesting_of_known_elements_keeps_its_failures():
    tags = ["testsuite", "testsuites", "testcase", "properties", "property", "skipped", "system-out", "other"]
    generator = random.Random(1)

    def tree(depth):
        tag = generator.choice(tags)
        inner = "".join(tree(depth - 1) for _ in range(generator.randrange(3) if depth else 0))
        return f'<{tag} name="n{generator.randrange(3)}">{inner}</{tag}>'

    for _ in range(500):
        results = read(f"<testsuite>{tree(4)}{FAILED}{tree(4)}</testsuite>")
        assert outcomes(results)["C::t"] == "failed"


def test_damaged_bytes_never_raise_anything_else():
    whole = junit({"a": None, "b": "boom"}).encode()
    generator = random.Random(2)
    readable = 0
    for _ in range(1000):
        damaged = bytearray(whole)
        for _ in range(generator.randint(1, 4)):
            start = generator.randrange(len(damaged))
            damaged[start : start + generator.randrange(9)] = generator.randbytes(generator.randrange(3))
        with suppress(InputError):
            readable += len(read(bytes(damaged))) <= 2
    assert readable > 500


def test_the_bulk_path_reads_what_expat_alone_would(monkeypatch):
    generator = random.Random(5)

    names = ["a", "b", "C", "é", "password=hunter2", "x &amp; y", "two\nlines", "", "a&#9;b", "&#233;", "]]>"]
    bodies = [
        "\n",
        "<system-out>hi &lt;</system-out>",
        "<system-out><![CDATA[<failure/>]]]></system-out><system-err/>",
        "<skipped/>",
        '<skipped type="pytest.xfail" message="é &amp; so">why</skipped>',
        "<skipped>token=s3cr3ts3cr3t</skipped><system-out>hi</system-out>",
        '<skipped message="Unable to find executable"/>',
    ]
    endings = ["/>", " />", "/>", *(f">{body}</testcase>\n" for body in bodies)]

    def plain():
        name = generator.choice([*names, *(str(generator.random()) for _ in range(30))])
        name = "a<b" if generator.random() < 0.002 else name
        classname = generator.choice(["C", "C", "C", "D", "", name])
        attributes = f'classname="{classname}" name="{name}" file="{generator.choice("ffg")}.js"'
        return f'<testcase {attributes} time="{generator.randrange(3)}"{generator.choice(endings)}'

    wrappers = ["{}", "{}", "{}", "<!--{}-->", "<![CDATA[{}]]>", "<?note {}?>", "<testsuite>{}</testsuite>"]
    wrappers += [case("<failure><![CDATA[{}]]></failure>"), "<system-out>{}</system-out>", FAILED]
    wrappers = wrappers * 8 + ["{}&", "{}</testcase>"]
    for _ in range(200):
        parts = (generator.choice(wrappers).format(plain() + plain()) for _ in range(12))
        declaration = generator.choice(["", '<?xml version="1.0" encoding="ISO-8859-1"?>'])
        producer = generator.choice(["", "pytest", "jest tests"])
        report = f'{declaration}<testsuite name="{producer}">{"".join(parts)}</testsuite>'
        with monkeypatch.context() as patch:
            patch.setattr(parser, "split", lambda chunk, *_: [chunk])
            expected = read(report)
        with monkeypatch.context() as patch:
            patch.setattr(chunks, "CHUNK", generator.choice([200, 2**18]))
            assert read(report) == expected
