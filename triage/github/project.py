"""A project's configuration and quarantine, as its default branch has them."""

from dataclasses import dataclass
from pathlib import Path

from qtest.triage import config as configuration
from qtest.triage.assess import quarantine
from qtest.triage.assess.quarantine import Entry, parse_quarantine
from qtest.triage.config import Config, convert, load_config, parse_toml
from qtest.triage.github.api import Api
from qtest.triage.github.settings import Settings

REVIEWED_FILES = (configuration.FILE_NAME, quarantine.FILE_NAME)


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
        config = parse_toml(api.trunk_file(configuration.FILE_NAME) or b"", Config, source)
    entries = parse_quarantine(
        api.trunk_file(quarantine.FILE_NAME) or b"", f"{quarantine.FILE_NAME} on {branch}"
    )
    return Project(config, convert(config.bot, Settings, f"{source}, table [bot]"), entries)
