import os

import pytest
from click.testing import CliRunner

from qtest.cli import main
from qtest.triage.github import client
from tests.github.openapi import description
from tests.github.server import TOKEN, GitHub
from tests.github.world import REPOSITORY


@pytest.fixture
def github(monkeypatch):
    """A loopback GitHub, to which the environment points instead of any real one."""
    description()
    server = GitHub()
    for name in [name for name in os.environ if name.startswith(("GITHUB_", "GH_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GITHUB_API_URL", server.url)
    monkeypatch.setenv("GITHUB_REPOSITORY", REPOSITORY)
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.close()
    assert not server.violations, "\n\n".join(server.violations)


@pytest.fixture
def waits(monkeypatch):
    """The seconds that the client would have slept."""
    seconds = []
    monkeypatch.setattr(client, "sleep", lambda wait: wait and seconds.append(wait))
    return seconds


@pytest.fixture
def pull(github):
    """Pull request 7, from the branch ``fix``."""
    github.commit("head", "fix")
    github.pull(7, "fix")


@pytest.fixture
def bot(github, waits):
    """Runs ``qtest bot``, by default for the tip of the branch ``fix``."""

    def run(*options, target=None, exit_code=0):
        target = ["--sha", github.branches["fix"]] if target is None else target
        result = CliRunner().invoke(main, ["bot", *target, *map(str, options)], catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    return run


@pytest.fixture
def comment(github, bot):
    """Runs the bot and returns the one comment that there must then be."""

    def run(*options, **keywords):
        bot(*options, **keywords)
        [only] = github.comments
        return only["body"]

    return run
