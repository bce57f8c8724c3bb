import re

from tests.docs import blocks


def test_the_examples_run_under_the_names_that_they_give(project):
    examples = blocks("docs/writing-tests.md", "python")
    for example in examples:
        project.write(example.splitlines()[0].removeprefix("# "), example)
    result = project.pytest("--strict-markers")
    assert result.code == 0, result.output
    promised = {
        name for comment in re.findall(r"  # (.*), \.\.\.", "".join(examples)) for name in comment.split(", ")
    }
    assert promised | {"test_shape_rows_7_x86_no_onednn"} <= {
        name.rpartition(".")[2] for name in result.outcomes
    }
