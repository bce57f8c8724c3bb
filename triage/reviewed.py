"""Keeps a change from excusing itself by editing the quarantine file or the configuration."""

import subprocess
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from triage import config as configuration
from triage import quarantine
from triage.config import Config, find_file, parse_toml
from triage.quarantine import Entry, load_quarantine, parse_quarantine
from triage.records import Run


def _git(folder: Path, *arguments: str) -> bytes | None:
    try:
        return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=True).stdout
    except (OSError, ValueError, subprocess.CalledProcessError):
        return None


def _on_base(path: Path, run: Run) -> bytes | None:
    """The file as the base has it, or ``None`` if the working copy can be taken for that.

    Where the change edits the file and git does not have the base, the file counts as empty.
    """
    if (
        run.base
        and _git(path.parent, "cat-file", "-e", "--end-of-options", f"{run.base}^{{commit}}") is not None
    ):
        return _git(path.parent, "cat-file", "blob", "--end-of-options", f"{run.base}:./{path.name}") or b""
    return b"" if any(PurePosixPath(changed).name == path.name for changed in run.changed_files) else None


def reviewed_settings(run: Run, config: Config) -> tuple[Run, Config, tuple[Entry, ...]]:
    """For a pull request, only the excuses that its base holds too. The run gains a note for the others."""
    entries = load_quarantine()
    if run.pull_request is None:
        return run, config, entries
    notes = []
    path = find_file(quarantine.FILE_NAME, Path.cwd())
    if path and (content := _on_base(path, run)) is not None:
        reviewed = set(parse_quarantine(content, f"{path} on the base"))
        notes += [
            f"The quarantine of {entry.test} does not count until it is merged."
            for entry in entries
            if entry not in reviewed
        ]
        entries = tuple(entry for entry in entries if entry in reviewed)
    path = find_file(configuration.FILE_NAME, Path.cwd())
    if path and (content := _on_base(path, run)) is not None:
        base = parse_toml(content, Config, f"{path} on the base")
        config = replace(
            config,
            unstable_jobs=tuple(each for each in config.unstable_jobs if each in base.unstable_jobs),
            optional_configs=tuple(each for each in config.optional_configs if each in base.optional_configs),
        )
    return replace(run, notes=(*run.notes, *notes)), config, entries
