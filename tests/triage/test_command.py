"""``qtest triage`` on files as users hand them over."""

import gzip
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from qtest.triage.readers import archive
from tests.triage.build import TEST, junit, qtest, triage, write_folder

FAILING = {"test_pad_x86": "ValueError: boom", "test_stride_x86": None}
GREEN = {"test_pad_x86": None}
PYTEST_LOG = f"""\
=========================== short test summary info ============================
FAILED {TEST} - ValueError: boom
========================= 1 failed, 1 passed in 0.12s ==========================
"""


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, "utf-8")
    return name


def found(document):
    return [(failure["test"], failure["verdict"]) for failure in document["failures"]]


def test_json_of_one_report():
    code, document = triage(write("a.xml", junit(FAILING)))
    assert (code, document["schema"], document["status"]) == (1, 1, "fail")
    assert document["tests"] == {
        "total": 2,
        "passed": 1,
        "failed": 1,
        "flaky": 0,
        "skipped": 0,
        "expected_failures": 0,
    }
    assert (
        document["failures"][0].items()
        >= {"job": "a.xml", "test": TEST, "headline": "ValueError: boom"}.items()
    )


def test_the_printed_command_reproduces_a_real_failure():
    write(
        "tests/test_real.py",
        "import pytest\n@pytest.mark.parametrize('x', ['a b', 'c'])\ndef test_x(x): assert x == 'c'",
    )
    subprocess.run([sys.executable, "-m", "pytest", "--junitxml=real.xml"], capture_output=True)
    (command,) = [
        line.split("$ ")[1] for line in qtest("triage", "real.xml").stdout.splitlines() if "$ " in line
    ]
    rerun = subprocess.run(f"{sys.executable} -m {command} -q", shell=True, capture_output=True, text=True)
    assert rerun.stdout.splitlines()[-1].startswith("1 failed in")


def test_text_from_reports_cannot_steer_the_terminal_or_the_runner():
    report = junit({"::error::x\n::stop-commands::y\x9b2J": "##[error]boom ghp_" + "a" * 36}, suite="")
    output = qtest(
        "triage", write("a.xml", report.replace(' classname="tests.test_conv.TestConv"', ""))
    ).stdout
    assert not [line for line in output.splitlines() if line.lstrip().startswith("::")]
    assert not [text for text in ("##[", "\x9b", "ghp_a") if text in output]
    assert "boom" in output


def test_a_bad_file_is_reported_and_hides_nothing():
    write("all/a.xml", junit(FAILING))
    write("all/deep/b.xml", "<html>")
    write("all/c.png", "")
    code, document = triage("all")
    assert (code, found(document)) == (1, [(TEST, "new"), (None, "unknown")])
    assert "all/deep/b.xml" in document["failures"][1]["headline"]
    assert "all/c.png" in document["notes"][0]


def test_a_pass_in_one_loose_report_excuses_nothing_in_another():
    assert found(triage(write("a.xml", junit(FAILING)), write("b.xml", junit(GREEN)))[1]) == [(TEST, "new")]


def test_hidden_folders_are_read_and_coverage_reports_are_not():
    write("all/.reports/a.xml", junit(FAILING))
    write("all/coverage.xml", '<?xml version="1.0" ?>\n<coverage version="7"/>')
    assert found(triage("all")[1]) == [(TEST, "new")]


def test_a_later_folder_may_list_the_first_attempt_again(tmp_path):
    write_folder(tmp_path / "first", FAILING, commit="c")
    write_folder(tmp_path / "again", FAILING, commit="c")
    write_folder(tmp_path / "second", GREEN, {"attempt": 2}, commit="c")
    assert found(triage("first", "again", "second")[1]) == [(TEST, "flaky")]


def test_a_file_named_twice_counts_once():
    assert triage(write("all/a.xml", junit(GREEN)), "all")[1]["tests"]["total"] == 1


def test_a_log_names_its_tests_unless_a_report_does():
    assert found(triage(write("job.log", PYTEST_LOG))[1]) == [(TEST, "new")]
    assert found(triage("job.log", write("a.xml", junit(FAILING)))[1]) == [(TEST, "new")]


def test_a_log_that_explains_nothing_is_unknown():
    assert found(triage(write("job.log", "Starting\n"))[1]) == [(None, "unknown")]


def test_a_log_is_compared_with_the_report_of_the_base(tmp_path):
    qtest("record", write_folder(tmp_path / "c1", FAILING), "--history", "h")
    run = write_folder(tmp_path / "pr", FAILING, {"junit": [], "log": "job.log"}, base="c1", pull_request=1)
    write("pr/job.log", PYTEST_LOG)
    assert found(triage(run, "--history", "h")[1]) == [(TEST, "broken_trunk")]


def test_zipped_shards_merge(tmp_path):
    write_folder(tmp_path / "shards/1", GREEN, commit="c")
    write_folder(tmp_path / "shards/2", {"test_other": None}, commit="c")
    code, document = triage(shutil.make_archive("artifacts", "zip", "shards"))
    assert (code, document["tests"]["total"]) == (0, 2)


def test_a_retry_report_confirms_a_flake_but_another_environment_does_not(tmp_path):
    run = write_folder(
        tmp_path / "run", FAILING | {"test_b": "KeyError"}, {"junit": ["job.xml", "second.xml"]}
    )
    write("run/second.xml", junit(GREEN))
    assert (TEST, "flaky") in found(triage(run)[1])
    write("run/second.xml", junit(GREEN | {"test_stride_x86": None}))
    assert (TEST, "new") in found(triage(run)[1])


def test_a_listed_report_that_is_absent_is_never_green(tmp_path):
    code, document = triage(write_folder(tmp_path / "run", GREEN, {"junit": ["job.xml", "lost.xml"]}))
    assert (code, found(document)) == (1, [(None, "unknown")])


def test_a_pending_job_exits_with_3(tmp_path):
    assert triage(write_folder(tmp_path / "run", GREEN, {"conclusion": None}))[0] == 3


def test_run_json_as_windows_saves_it(tmp_path):
    path = (
        write_folder(tmp_path / "run", GREEN, {"junit": ".\\job.xml"}, id=4711, pull_request="12")
        / "run.json"
    )
    path.write_text(path.read_text(), "utf-8-sig")
    assert triage(path)[0] == 0


@pytest.mark.parametrize(
    ("entry", "fields", "cause"),
    [
        ({"junit": ["../a.xml"]}, {}, "leaves the run folder"),
        ({"log": "link"}, {}, "leaves the run folder"),
        ({"conclusion": "failed"}, {}, "'failed' - at `$.jobs[0].conclusion`"),
        ({}, {"commit": None}, "$.commit"),
        ({}, {"schema": 2}, "has schema 2"),
    ],
)
def test_a_bad_run_json_is_refused_by_name(tmp_path, entry, fields, cause):
    (write_folder(tmp_path / "run", GREEN, entry, **fields) / "link").symlink_to(
        tmp_path / write("a.xml", "")
    )
    result = qtest("triage", "run")
    assert result.exit_code == 2
    assert "run.json" in result.stderr
    assert cause in result.stderr


def test_nothing_readable_exits_with_2(tmp_path):
    Path("empty").mkdir()
    write_folder(tmp_path / "two/c1", GREEN)
    write_folder(tmp_path / "two/c2", GREEN)
    causes = {
        "absent": "no such file",
        "empty": "holds no run folder",
        write("a.xml", "text"): "not a readable JUnit report",
        write("a.zip", "text"): "not a readable zip",
        "two": "only the folders of one commit",
    }
    for path, cause in causes.items():
        result = qtest("triage", path)
        assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr


def test_archives_stay_within_their_limits_and_their_folder(monkeypatch):
    with zipfile.ZipFile("0.zip", "w") as zipped:
        zipped.writestr("../../escaped.xml", junit(GREEN))
    Path("a/b").mkdir(parents=True)
    archive.unpack(Path("0.zip"), Path("a/b"))
    assert list(Path().rglob("escaped.xml")) == [Path("a/b/escaped.xml")]
    for level in (1, 2, 3):
        with zipfile.ZipFile(f"{level}.zip", "w") as zipped:
            zipped.write(f"{level - 1}.zip")
    assert triage("2.zip")[0] == 0
    assert "limit of 3 archives" in qtest("triage", "3.zip").stderr
    monkeypatch.setattr(archive, "MAX_EXPANDED_BYTES", 10)
    assert "the limit is 10" in qtest("triage", "0.zip").stderr


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("qtest.toml", "unstabel_jobs = []", "unknown field `unstabel_jobs`"),
        ("qtest.toml", "unstable_jobs = [", "not valid TOML"),
        (
            "quarantine.toml",
            "[[entry]]\ntest = 't'\nconfig = '*'\nsignature = 's'\nreason = 'r'",
            "`expires`",
        ),
        ("quarantine.toml", "format = 2", "has format 2"),
    ],
)
def test_bad_settings_are_refused_by_name(name, content, cause):
    write(name, content)
    result = qtest("triage", write("a.xml", junit(GREEN)))
    assert (result.exit_code, name in result.stderr, cause in result.stderr) == (2, True, True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("qtest.toml", "unstable_jobs = ['test']"),
        (
            "quarantine.toml",
            f"[[entry]]\ntest = '{TEST}'\nconfig = '*'\n"
            "signature = 'ValueError: boom'\nreason = 'r'\nexpires = 2999-01-01",
        ),
    ],
)
def test_a_change_cannot_excuse_itself(tmp_path, name, content):
    def commit():
        for command in (
            "init -q",
            "add -A",
            "-c user.name=t -c user.email=t@example.org commit -qm c --allow-empty",
        ):
            subprocess.run(["git", *command.split()], check=True)
        return subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()

    def exit_code(folder, **fields):
        return triage(write_folder(tmp_path / folder, FAILING, pull_request=1, **fields))[0]

    before = commit()
    write(name, content)
    after = commit()
    assert exit_code("merged", base=after, changed_files=[name]) == 0
    assert exit_code("own", base=before) == 1
    assert exit_code("shallow", base="not fetched", changed_files=[name]) == 1
    assert exit_code("untouched", base="not fetched") == 0


def test_a_change_cannot_hide_a_failure_by_a_log_rule(tmp_path):
    base = write_folder(tmp_path / "c1", FAILING)
    write("qtest.toml", "[[rules]]\nname = 'quiet'\ntext = ['Bad type']\nrole = 'ignore'")

    def exit_code(name, changed):
        folder = write_folder(
            tmp_path / name, FAILING, {"log": "a.log"}, pull_request=1, base="c1", changed_files=changed
        )
        write(folder / "a.log", PYTEST_LOG + "a.py:3: error: Bad type  [misc]\n")
        return triage(folder, "--history", "h")[0]

    qtest("record", base, "--history", "h")
    assert (exit_code("merged", ["a.py"]), exit_code("own", ["qtest.toml"])) == (0, 1)


@pytest.mark.parametrize(
    ("errors", "exit_code"),
    [
        (["make: *** [Makefile:4: test] Error 1"], 0),
        (["make[1]: *** [Makefile:4: test] Error 1", "make: *** [Makefile:2: all] Error 2"], 0),
        (["make: *** [Makefile:4: test] Error 3"], 1),
        (["make: *** [Makefile:4: test] Error 1", "make: *** [Makefile:7: docs] Error 2"], 1),
    ],
)
def test_an_excused_test_accounts_only_for_its_own_error_of_make(tmp_path, errors, exit_code):
    qtest("record", write_folder(tmp_path / "c1", FAILING), "--history", "h")
    folder = write_folder(tmp_path / "c2", FAILING, {"log": "a.log"}, pull_request=1, base="c1")
    write(folder / "a.log", PYTEST_LOG + "\n".join([*errors, "##[error]Process completed with exit code 2."]))
    assert triage(folder, "--history", "h")[0] == exit_code


@pytest.mark.parametrize(("run", "exit_code"), [("7", 1), ("another", 0)])
def test_a_folder_of_the_same_run_counts_inside_another(tmp_path, run, exit_code):
    outer = write_folder(tmp_path / "runs", GREEN, {"journal": "journal.jsonl"}, id="7", commit="c")
    tried = {"event": "tried", "process": "1", "test": "a.py::test_a", "result": {"outcome": "passed"}}
    lines = [{"event": "opened", "schema": 1}, tried, {"event": "closed"}]
    write(outer / "journal.jsonl", "\n".join(map(json.dumps, lines)))
    write_folder(outer / "2", FAILING, id=run, commit="c")
    assert triage(outer)[0] == exit_code


@pytest.mark.parametrize(
    ("name", "content"),
    [("more.xml.gz", gzip.compress(junit(FAILING).encode())), ("more.xml", junit(FAILING).encode("utf-16"))],
    ids=["gzip", "UTF-16"],
)
def test_an_unlisted_report_is_found_however_it_is_stored(tmp_path, name, content):
    folder = write_folder(tmp_path / "run", GREEN)
    (folder / name).write_bytes(content)
    code, report = triage(folder)
    assert (code, name in report["failures"][0]["headline"]) == (1, True)


def test_a_key_that_stands_twice_in_run_json_is_refused(tmp_path):
    path = write_folder(tmp_path / "run", GREEN) / "run.json"
    path.write_text(path.read_text().replace('"junit"', '"junit": ["red.xml"], "junit"'))
    result = qtest("triage", path)
    assert (result.exit_code, "'junit' stands 2 times" in result.stderr) == (2, True)


def test_run_json_may_be_saved_by_powershell(tmp_path):
    path = write_folder(tmp_path / "run", GREEN) / "run.json"
    path.write_text(path.read_text(), "utf-16")
    assert triage(path)[0] == 0


def test_triage_imports_nothing_heavy():
    script = "import atexit, json, sys; atexit.register(lambda: print(json.dumps(list(sys.modules))))\n"
    script += "from qtest.cli import main; main()"
    command = [sys.executable, "-c", script, "triage", write("a.xml", junit(FAILING)), "--history", "h"]
    modules = json.loads(subprocess.run(command, capture_output=True, text=True).stdout.splitlines()[-1])
    assert not {"torch", "pytest", "sqlalchemy", "requests", "jinja2"} & set(modules)
    assert not Path("h").exists(), "triage changes no history"


@pytest.mark.parametrize("name", ["job.log", "a.xml"])
def test_an_excerpt_hides_a_key_that_spans_lines(name):
    key = "-----BEGIN PRIVATE KEY-----\nc2VjcmV0Ym9keQ\n-----END PRIVATE KEY-----"
    report = f'<testsuite><testcase name="t"><failure message="boom">{key}</failure></testcase></testsuite>'
    log = f"{key}\na.c:1:1: error: boom\n"
    output = qtest("triage", write(name, log if name == "job.log" else report)).stdout
    assert ("boom" in output, "c2VjcmV0Ym9keQ" in output) == (True, False)


@pytest.mark.parametrize(
    ("report", "mark"),
    [
        ("all/target/nextest/junit.xml", "all/target/CACHEDIR.TAG"),
        ("all/.tox/py312/junit.xml", "all/.tox/py312/pyvenv.cfg"),
        ("all/.junit.xml", "all/.gitignore"),
    ],
)
def test_a_report_counts_wherever_a_tool_has_put_it(report, mark):
    write("all/green.xml", junit(GREEN))
    write(report, junit(FAILING))
    write(mark, "")
    assert found(triage("all")[1]) == [(TEST, "new")]


def test_an_installed_packages_sample_is_only_named():
    write("all/green.xml", junit(GREEN))
    write("all/env/pyvenv.cfg", "")
    write("all/env/lib/site-packages/sample.xml", junit(FAILING))
    code, document = triage("all")
    assert (code, "sample.xml" in document["notes"][0]) == (0, True)


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_two_members_of_one_name_are_both_read():
    with zipfile.ZipFile("a.zip", "w") as zipped:
        zipped.writestr("junit.xml", junit(FAILING))
        zipped.writestr("junit.xml", junit(GREEN))
    assert found(triage("a.zip")[1]) == [(TEST, "new")]
    with zipfile.ZipFile("a.zip", "a") as zipped:
        zipped.writestr("run.json", "{}")
    assert "two different files named junit.xml" in qtest("triage", "a.zip").stderr


@pytest.mark.parametrize(
    ("ending", "code"), [("##[error]Process completed with exit code 137.", 1), ("Done", 0)]
)
def test_a_log_beside_a_green_report(ending, code):
    log = write("job.log", f"##[group]Run pytest\n=== 1 passed in 1s ===\n##[group]Run more\n{ending}\n")
    assert triage(log, write("a.xml", junit(GREEN)))[0] == code


def test_a_failing_report_that_run_json_forgot(tmp_path):
    run = write_folder(tmp_path / "run", {"test_other": None})
    write("run/more/green.xml", junit(GREEN))
    assert triage(run)[0] == 0
    write("run/more/red.xml", junit(FAILING))
    code, document = triage(run)
    assert (code, "red.xml: not listed" in document["failures"][0]["headline"]) == (1, True)


@pytest.mark.parametrize(
    ("entry", "fields", "meant"),
    [
        ({"junits": ["b.xml"]}, {}, "junit"),
        ({"reports": ["b.xml"]}, {}, "junit"),
        ({"logs": "a.log"}, {}, "log"),
        ({"run_attempt": 2}, {}, "attempt"),
        ({}, {"pullRequest": 1}, "pull_request"),
        ({}, {"pr": 1}, "pull_request"),
        ({}, {"changed-files": []}, "changed_files"),
    ],
)
def test_a_near_miss_in_run_json_is_refused(tmp_path, entry, fields, meant):
    result = qtest("triage", write_folder(tmp_path / "run", GREEN, entry, **fields))
    (key,) = entry | fields
    assert (result.exit_code, f"{key!r}; did you mean {meant!r}" in result.stderr) == (2, True)


def test_other_keys_are_ignored(tmp_path):
    entry = {"steps": [], "runner_name": "a", "html_url": "", "status": "completed"}
    assert triage(write_folder(tmp_path / "run", GREEN, entry, comment="", author="a"))[0] == 0


def test_no_secret_of_run_json_is_shown_or_stored(tmp_path):
    token = "ghp_" + "a1B2" * 9
    entry = {"name": f"a {token}", "step": token, "url": f"https://ci/{token}", "log": f"{token}.log"}
    entry["junit"] = ["job.xml", f"{token}.xml"]
    run = write_folder(tmp_path / "run", FAILING, entry, id=token, branch=token, base=token)
    written = [qtest("triage", run, "--format", each).output for each in ("text", "json", "markdown", "html")]
    written.append(qtest("record", run, "--history", "h").output)
    written += [gzip.decompress(path.read_bytes()).decode() for path in Path("h").rglob("*.gz")]
    assert not [text for text in written if token in text]


def test_a_command_says_what_was_masked():
    cases = {"test_db[postgresql://ci:MadeUpPw77@db]": "ValueError"}
    (failure,) = triage(write("a.xml", junit(cases)))[1]["failures"]
    assert failure["reproduce"] == "pytest tests/test_conv.py::TestConv::test_db"


def test_a_failed_jobs_log_that_cannot_be_read_may_hide_anything(tmp_path):
    qtest("record", write_folder(tmp_path / "c1", FAILING), "--history", "h")
    run = write_folder(tmp_path / "pr", FAILING, {"log": "lost.log"}, base="c1", pull_request=1)
    assert found(triage(run, "--history", "h")[1]) == [(None, "unknown"), (TEST, "broken_trunk")]
