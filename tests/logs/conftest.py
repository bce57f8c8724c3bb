from textwrap import dedent

import pytest

from qtest.triage.logs import explain


@pytest.fixture
def read(tmp_path):
    """Explains a log given as indented text or as bytes."""

    def read(content, **options):
        path = tmp_path / "job.log"
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode())
        return explain(path, **options)

    return read
