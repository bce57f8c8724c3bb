"""Keeps a change from excusing itself by editing the quarantine file or the configuration."""

from functools import partial
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from qtest.triage import config as configuration
from qtest.triage.assess import quarantine
from qtest.triage.assess.quarantine import Entry, load_quarantine, parse_quarantine
from qtest.triage.config import Config, find_file, parse_toml
from qtest.triage.git import git_bytes
from qtest.triage.model.run import Run


def _on_base(path: Path, run: Run) -> bytes | None:
    """The file as the base has it, or ``None`` if the working copy can be taken for that.

    Where the change edits the file and git does not have the base, the file counts as empty.
    """
    cat_file = partial(git_bytes, "cat-file", folder=path.parent)
    if run.base and cat_file("-e", "--end-of-options", f"{run.base}^{{commit}}") is not None:
        return cat_file("blob", "--end-of-options", f"{run.base}:./{path.name}") or b""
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
    path = _settings_file(run)
    if path and (content := _on_base(path, run)) is not None:
        base = parse_toml(content, Config, f"{path} on the base")
        if config.rules != base.rules:
            notes.append(f"Edits to the log rules of {path.name} do not count until they are merged.")
        config = replace(
            config,
            unstable_jobs=tuple(each for each in config.unstable_jobs if each in base.unstable_jobs),
            optional_configs=tuple(each for each in config.optional_configs if each in base.optional_configs),
            block_removed_tests=config.block_removed_tests or base.block_removed_tests,
            rules=base.rules,
        )
    return replace(run, notes=(*run.notes, *notes)), config, entries


def _settings_file(run: Run) -> Path | None:
    """The project's, or the one that the change has deleted."""
    deleted = (
        Path(name) for name in run.changed_files if PurePosixPath(name).name == configuration.FILE_NAME
    )
    return find_file(configuration.FILE_NAME, Path.cwd()) or next(deleted, None)
