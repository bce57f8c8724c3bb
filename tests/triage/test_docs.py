import json
import shlex
from pathlib import Path

from tests.docs import ROOT, blocks
from tests.triage.build import junit, qtest, triage, write_folder


def test_the_hand_written_run_folder_and_the_fields_of_its_json():
    Path("run.json").write_text(blocks("docs/formats.md", "json")[0])
    Path("job.xml").write_text(junit({"test_a": "ValueError"}))
    code, document = triage(".")
    assert (code, document["waiting"]) == (1, [{"job": "docs", "conclusion": None}])
    page = (ROOT / "docs/formats.md").read_text()
    assert not [field for field in (*document, *document["failures"][0]) if f"`{field}`" not in page]


def test_the_history_commands(tmp_path):
    write_folder(tmp_path / "runs/c1", {"test_a": None})
    for line in blocks("docs/history.md", "sh")[0].splitlines():
        assert qtest(*shlex.split(line, comments=True)[1:]).exit_code == 0, line


def test_the_quarantine_entry():
    Path("quarantine.toml").write_text(blocks("docs/history.md", "toml")[0])
    report = junit({"test_exit": "ConnectionResetError: [Errno 104] Connection reset by peer"})
    Path("job.xml").write_text(report.replace("test_conv.TestConv", "test_loader.TestLoader"))
    jobs = [{"name": "linux-py311", "conclusion": "failure", "junit": ["job.xml"]}]
    Path("run.json").write_text(json.dumps({"id": "1", "commit": "c", "jobs": jobs}))
    code, document = triage(".")
    assert (code, document["failures"][0]["verdict"]) == (0, "quarantined")


def test_the_configuration(tmp_path):
    Path("qtest.toml").write_text(blocks("docs/configuration.md", "toml")[0])
    run = write_folder(tmp_path / "run", {"test_a": None}, {"conclusion": "failure", "log": "job.log"})
    (run / "job.log").write_text("Checking out a seat\nno licence seat is free\n")
    assert triage(run)[1]["failures"][0]["verdict"] == "infra"
