"""The first page of the manual, followed to the letter."""

import shlex
import subprocess

from tests.docs import blocks
from tests.runner.project import QTEST, environment

PAGE = "docs/getting-started.md"


def test_the_page_shows_real_output_and_its_fix_passes(tmp_path):
    def qtest(*arguments):
        variables = environment(PYTEST_ADDOPTS="-pxdist -pqtest")
        return subprocess.run(
            [*QTEST, *arguments], cwd=tmp_path, env=variables, capture_output=True, text=True
        )

    source = blocks(PAGE, "python")[0]
    (tmp_path / "test_rounding.py").write_text(source)
    first = qtest(*shlex.split(blocks(PAGE, "sh")[1])[1:])
    assert first.returncode == 1
    assert set(blocks(PAGE, "text")[0].splitlines()) <= set(first.stdout.splitlines())

    (tmp_path / "test_rounding.py").write_text(source.replace("int(value + 0.5)", "round(value)"))
    again = qtest("rerun", "results")
    assert again.returncode == 0 and "1 test: 1 passed" in again.stdout, again.stdout + again.stderr
