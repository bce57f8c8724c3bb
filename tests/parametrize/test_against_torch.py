import re
from pathlib import Path


def test_names_arguments_and_skips_are_those_of_torch(project):
    result = project.python(str(Path(__file__).with_name("against_torch.py")), "300")
    assert result.code == 0, result.output
    compared, refused = map(int, re.search(r"(\d+) tests agree, and (\d+) classes", result.output).groups())
    assert compared > 1000 and refused > 10
