"""Logs and readings of the comment that several test modules use."""

import re

from click.testing import CliRunner

from qtest.cli import main
from tests.github.world import junit

MYPY = 'quant/ops.py:40: error: Argument 1 has incompatible type "str"; expected "int"  [arg-type]'
NETWORK = "fatal: unable to access 'https://git.example/lib.git/': Could not resolve host: git.example"
WRONG = "AssertionError: the scale is wrong"


def log(*lines):
    lines = ("##[group]Run the step", "##[endgroup]", *lines, "##[error]Process completed with exit code 1.")
    return "\ufeff" + "".join(f"2027-01-01T10:00:00.0000000Z {line}\n" for line in lines)


BROKEN = ("test", "failure", log(), junit(test_add=WRONG, test_mul=None))
WHOLE = ("test", "success", None, junit(test_add=None, test_mul=None))


def checked_out(head, base, pull=7):
    """The lines in which ``actions/checkout`` names the test merge."""
    return (
        f"[command]/usr/bin/git checkout --progress --force refs/remotes/pull/{pull}/merge",
        f"HEAD is now at 1a2b3c4 Merge {head} into {base}",
    )


def record_trunk(bot, folder, history=None):
    """Returns a history of the trunk runs that pull request 7 is compared with."""
    history = history or str(folder / "history")
    bot("--dry-run", "--out", folder / "runs")
    trunk = map(str, (folder / "runs/7").glob("trunk-*"))
    recorded = CliRunner().invoke(main, ["record", *trunk, "--history", history])
    assert recorded.exit_code == 0, recorded.output
    return history


def sections(comment):
    """The size of each section that has one, by its title."""
    found = re.findall(r"^<summary>.*?<b>([^<]+): ([\d,]+)</b>", comment, re.MULTILINE)
    return {title: int(size.replace(",", "")) for title, size in found}


def status(comment):
    return {"✅": "pass", "⏳": "rerun", "❌": "fail"}[comment.split()[1]]
