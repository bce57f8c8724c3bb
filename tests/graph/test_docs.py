import pytest

from tests.docs import blocks


@pytest.mark.usefixtures("fbgemm")
@pytest.mark.parametrize(
    "example", blocks("docs/flows.md", "python"), ids=["stages", "case", "generated", "own_backend"]
)
def test_example_runs(example):
    exec(example, {})
