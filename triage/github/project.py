"""A project's configuration, quarantine and owners, as its default branch has them."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from qtest.triage import config as configuration
from qtest.triage.assess import quarantine
from qtest.triage.assess.owners import CODEOWNERS, Owners
from qtest.triage.assess.quarantine import Entry, parse_quarantine
from qtest.triage.config import Config, convert, load_config, parse_toml
from qtest.triage.github.api import Api
from qtest.triage.github.errors import ApiError
from qtest.triage.github.settings import Settings

REVIEWED_FILES = (configuration.FILE_NAME, quarantine.FILE_NAME)
MAX_OWNER_FILES = 10


@dataclass(frozen=True)
class Project:
    config: Config
    settings: Settings
    quarantine: tuple[Entry, ...]


def load_project(api: Api, config_file: Path | None = None) -> Project:
    """Read through the API and never from the working directory, which may hold a pull request's files."""
    branch = api.repository.default_branch
    source = str(config_file or f"{configuration.FILE_NAME} on {branch}")
    if config_file:
        config = load_config(config_file)
    else:
        config = parse_toml(api.file(configuration.FILE_NAME, branch) or b"", Config, source)
    entries = parse_quarantine(
        api.file(quarantine.FILE_NAME, branch) or b"", f"{quarantine.FILE_NAME} on {branch}"
    )
    return Project(config, convert(config.bot, Settings, f"{source}, table [bot]"), entries)


def read_owners(api: Api) -> Owners:
    """Each test file costs a request, so only the first few are asked for a header."""
    test_files = count()

    def read(path: str) -> bytes | None:
        if path in CODEOWNERS or (path.endswith(".py") and next(test_files) < MAX_OWNER_FILES):
            with suppress(ApiError):
                return api.file(path, api.repository.default_branch)
        return None

    return Owners(read)
