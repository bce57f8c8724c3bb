"""The shipped records, their page and the command that replays them."""

import fnmatch
import json
import shlex

from click.testing import CliRunner

from qtest.catalog.operators import all_operators
from qtest.cli import main
from qtest.defects import catalog
from qtest.defects.page import page
from tests.docs import ROOT, blocks


def test_the_page_is_current():
    stale = "run: python -m qtest.defects.page > docs/defects.md"
    assert (ROOT / "docs/defects.md").read_text("utf-8") == page(), stale


def test_every_pattern_of_a_defect_matches_a_record():
    # The compiler is too slow for a table, so its one record stands in its suite.
    names = [*(operator.name for operator in all_operators()), "aten::quantize_per_tensor.compiled"]
    unmatched = [
        (defect.id, pattern)
        for defect in catalog()
        for pattern in defect.operators
        if not fnmatch.filter(names, pattern)
    ]
    assert not unmatched


def test_the_manuals_command_prints_the_documented_json():
    _, *arguments = shlex.split(blocks("docs/defects.md", "sh")[0].splitlines()[1], comments=True)
    result = CliRunner().invoke(main, arguments)
    (entry,) = json.loads(result.stdout)
    assert result.exit_code == 0
    assert entry.keys() >= {"id", "op", "backends", "summary", "reproduces"}
    assert entry["reproduces"] is (entry["status"] == "reproduces")
    assert list(entry["findings"]) == entry["backends"]


def test_the_text_survives_a_defect_that_crashes():
    result = CliRunner().invoke(main, ["defects", "conv_zero_stride", "int16_saturation"])
    assert result.exit_code == 0
    assert "conv_zero_stride  (quantized::conv2d; " in result.output
    assert "2 known defects: " in result.output


def test_a_misspelt_id_is_a_usage_error_with_advice():
    result = CliRunner().invoke(main, ["defects", "conv_pikle"])
    assert result.exit_code == 2
    assert "similar ones: conv_pickle" in result.output
