"""Logs and readings of the comment that several test modules use."""

import re

MYPY = 'quant/ops.py:40: error: Argument 1 has incompatible type "str"; expected "int"  [arg-type]'
NETWORK = "fatal: unable to access 'https://git.example/lib.git/': Could not resolve host: git.example"
WRONG = "AssertionError: the scale is wrong"


def log(*lines):
    lines = ("##[group]Run the step", "##[endgroup]", *lines, "##[error]Process completed with exit code 1.")
    return "\ufeff" + "".join(f"2027-01-01T10:00:00.0000000Z {line}\n" for line in lines)


def sections(comment):
    """The size of each section that has one, by its title."""
    found = re.findall(r"^<summary>.*?<b>([^<]+): ([\d,]+)</b>", comment, re.MULTILINE)
    return {title: int(size.replace(",", "")) for title, size in found}


def status(comment):
    return {"✅": "pass", "⏳": "rerun", "❌": "fail"}[comment.split()[1]]
