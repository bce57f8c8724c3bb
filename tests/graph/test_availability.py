import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from qtest.graph import availability
from qtest.graph.availability import FlowSupport
from qtest.suites import passes


def test_importing_it_does_not_import_torch():
    code = "import sys, qtest.graph.availability; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_flow_whose_entry_points_exist_is_available():
    assert FlowSupport("x", "the runner", ("pytest:main",)).why_missing() is None


@pytest.mark.parametrize(
    "entry", ["click.retired:prepare", "click.retired.deeper:prepare", "click.core:gone"]
)
def test_a_removed_module_or_name_is_reported_with_the_release(entry):
    reason = FlowSupport("x", "old mode", ("click.core:Command", entry), "use new mode").why_missing()
    assert reason.startswith("old mode is gone: click 8.")
    assert reason.endswith(f"has no {entry.replace(':', '.')}; use new mode")


def test_an_absent_distribution_is_not_called_a_removal():
    reason = FlowSupport("x", "new mode", ("not_installed.api:prepare",)).why_missing()
    assert reason == "new mode needs not_installed, which is not installed; install qtest[torch]"


def test_a_flow_that_is_present_but_broken_raises(tmp_path, monkeypatch):
    (tmp_path / "broken_flow.py").write_text("import its_missing_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModuleNotFoundError, match="its_missing_dependency"):
        FlowSupport("x", "x", ("broken_flow:prepare",)).why_missing()


def test_an_unknown_flow_is_refused():
    with pytest.raises(ValueError, match="unknown flow 'fxx'; expected one of eager, fx"):
        availability.why_missing("fxx")


def test_suites_skip_a_missing_flow_with_its_reason_and_keep_other_errors(tmp_path):
    pytest.importorskip("torch")
    shutil.copy(Path(passes.__file__).with_name("conftest.py"), tmp_path)
    (tmp_path / "test_imports.py").write_text("from torch.ao.quantization._quantize_dbr import prepare")
    (tmp_path / "test_typo.py").write_text("from torch.ao.quantization import prepaer")
    (tmp_path / "test_marks.py").write_text(
        "import pytest\n"
        "@pytest.mark.flow('dbr')\ndef test_gone(): assert False\n"
        "@pytest.mark.flow('eager')\ndef test_present(): pass\n"
    )
    command = [sys.executable, "-m", "pytest", "-rs", "--continue-on-collection-errors"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 passed, 2 skipped" in output and "1 error" in output
    assert output.count("define-by-run quantization is gone: torch 2.") == 2
