"""The one way to ask git something."""

import subprocess
from pathlib import Path


def git_bytes(*arguments: str, folder: Path | None = None) -> bytes | None:
    """What the command prints, or ``None`` if it fails or there is no git."""
    command = ["git", "--no-optional-locks", *arguments]
    try:
        return subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
    except (OSError, ValueError, subprocess.CalledProcessError):
        return None


def git(*arguments: str, folder: Path | None = None) -> str:
    """The same as text, which is empty if the command fails."""
    return (git_bytes(*arguments, folder=folder) or b"").decode("utf-8", "replace").rstrip("\n")
