"""``qtest check``, its exit codes and its formats."""

import json
import subprocess
import sys

import pytest
import torch
from click.testing import CliRunner

from qtest.checking.render import as_html
from qtest.checking.result import Finding, LayerCost, Result
from qtest.cli import main
from tests.check.models import require_defect
from tests.docs import blocks
from tests.render.conftest import browser, open_page, tab  # noqa: F401
from tests.render.pages import OPEN_ALL, misfits, violations

MODELS = """
import os, torch
from torch import nn

def net():
    return nn.Sequential(nn.Linear(8, 8)), [{"input": torch.randn(4, 8)}]

def dynamic():
    print("from Python")
    os.write(1, b"from native code")
    model, batches = net()
    return torch.ao.quantization.quantize_dynamic(model), batches, model

def unquantized():
    return *net(), None

def unknown():
    return torch.ao.quantization.FusedMovingAvgObsFakeQuantize(), [torch.randn(3)], None

def broken():
    return 1 / 0

def dying():
    os.abort()
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    (tmp_path / "users_models.py").write_text(MODELS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield lambda *arguments: CliRunner().invoke(main, ["check", *arguments])
    sys.modules.pop("users_models", None)


def test_json_has_every_engine_and_nothing_that_the_model_prints(run):
    command = [sys.executable, "-m", "qtest", "check", "users_models.py:dynamic", "--format=json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    report = json.loads(done.stdout)
    assert (report["schema"], report["status"]) == (1, "pass")
    assert {each["backend"] for each in report["backends"]} == set(
        torch.backends.quantized.supported_engines
    ) - {"none"}
    for backend in report["backends"]:
        assert (backend["checked"], backend["unchecked"], backend["findings"]) == (1, 0, [])
        assert backend["layers"] == [{"layer": "0", "sqnr": backend["sqnr"], "position": 0, "cause": None}]
    assert (
        done.stderr.count("from native code") == done.stderr.count("from Python") == len(report["backends"])
    )


@pytest.mark.parametrize(
    "arguments, code, text",
    [
        ("users_models:net --flow fx_static", 0, "PASS qnnpack: no finding, 3 calls checked"),
        ("users_models.py:unquantized", 1, "FAIL qnnpack: nothing quantized ran"),
        ("users_models.py:unknown", 3, "No record can judge aten::_fused_moving_avg_obs_fq_helper (1 call)"),
        ("users_models.py", 2, "must be FILE:FUNCTION"),
        ("absent.py:net", 2, "absent.py: no such file"),
        ("absent:net", 2, "No module named 'absent'"),
        ("users_models.py:absent", 2, "users_models.py has no function 'absent'"),
        ("users_models.py:net", 2, "returned 2 values; it must return (quantized, batches, float_model)"),
        ("users_models.py:dynamic --flow fx_static", 2, "with --flow it must return (float_model, batches)"),
        ("users_models.py:net --flow fast", 2, "unknown flow 'fast'; choose from fx_static"),
        ("users_models.py:net --backend tpu", 2, "unknown backend 'tpu'; choose from x86"),
        ("users_models.py:broken", 2, "users_models.py:21: ZeroDivisionError"),
        ("users_models.py:dying", 2, "dying() on qnnpack ended the process with SIGABRT"),
    ],
)
def test_exit_codes_and_messages(run, arguments, code, text):
    done = run(*arguments.split(), "--backend=qnnpack")
    assert (done.exit_code, text in done.output) == (code, True), done.output


def test_the_manuals_example_finds_its_defect(run, engine, tmp_path):
    engine("qnnpack")
    require_defect("qnnpack_clamp_channels_last")
    (tmp_path / "example_model.py").write_text(blocks("docs/check.md", "python")[0])
    done = run("example_model.py:build", "--backend=qnnpack")
    shown = blocks("docs/check.md", "text")[0].splitlines()
    assert done.exit_code == 1
    for start in ("  1 (aten::hardtanh)", "    Known defect", "    Workaround"):
        assert next(line for line in shown if line.startswith(start)) in done.output


@pytest.mark.parametrize("width", [1280, 380])
def test_the_page_plots_each_engine_and_keeps_text_as_text(open_page, width):  # noqa: F811
    hostile = "<img src=x onerror=alert(1)>"
    layers = [
        LayerCost(f"encoder.block.{n}.{hostile}", 12.0 + n, 11 - n, "clipping" * (n == 1)) for n in range(12)
    ]
    found = Finding(layers[0].layer, "quantized::linear", "wrong result", hostile, script="/tmp/call.py")
    results = [
        Result("x86", 11.0, 9, {"my::op": 1}, [found] * 2, layers),
        Result("qnnpack", 30.0, 9, {}, [], layers),
    ]
    page = open_page(as_html([*results, Result("onednn")], "model.py:build"), width)
    page.evaluate(OPEN_ALL)
    assert page.locator("h1").inner_text() == "FAIL Check of model.py:build"
    assert [each.locator("rect").count() for each in page.locator("svg").all()] == [12, 12]
    assert page.locator("#x86 rect").last.get_attribute("class") == "failed"
    assert (page.locator("img").count(), misfits(page), violations(page)) == (0, [], [])
