import pytest

from tests.docs import blocks


def test_examples_run():
    pytest.importorskip("torchao")
    for example in blocks("docs/pass-tools.md", "python"):
        exec(example, {})
