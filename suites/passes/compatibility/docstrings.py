"""Finds the examples in the docstrings of torch's quantization packages, without importing them."""

import ast
import re
import textwrap
from pathlib import Path

import torch

_PROMPT = re.compile(r"\s*(>>>|\.\.\.)( |$)")
_LITERAL_BLOCK = re.compile(
    r"^( *).*(?:(?i:example|usage).*::|code-block:: *python)\n((?:\1 +.*\n|\s*\n)+)", re.M
)


def examples():
    """The code of each docstring that has any, keyed by the module and the qualified name of its owner."""
    root = Path(torch.__file__).parent
    found = {}
    for path in sorted(
        path for package in ("quantization", "nn", "ns") for path in (root / "ao" / package).rglob("*.py")
    ):
        source = path.read_text(encoding="utf-8")
        if ">>>" in source or "::\n" in source:
            module = ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
            for name, docstring in _docstrings(ast.parse(source)):
                if code := _code(docstring):
                    found[module, name] = code
    return found


def _docstrings(scope, prefix=""):
    for node in scope.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield prefix + node.name, ast.get_docstring(node) or ""
        if isinstance(node, ast.ClassDef):
            yield from _docstrings(node, f"{node.name}.")


def _code(docstring):
    prompted = [line[prompt.end() :] for line in docstring.splitlines() if (prompt := _PROMPT.match(line))]
    if ">>>" in docstring:
        return "\n".join(prompted)
    return "".join(textwrap.dedent(block) for _, block in _LITERAL_BLOCK.findall(docstring + "\n"))
