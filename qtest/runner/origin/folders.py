"""Which of a project's folders hold its own files."""

import os
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

_NOT_SOURCE = (".*", "__pycache__", "*.egg", "*.egg-info", "build", "dist", "node_modules", "site-packages")
_SETTINGS = ("pyproject.toml", "pytest.ini", "pytest.toml", "tox.ini", "setup.cfg", "setup.py")
_TEST_FILES = ("test_*.py", "*_test.py")


def is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")


def holds_no_source(folder: Path) -> bool:
    """Much as pytest decides where not to look."""
    return any(fnmatch(folder.name, pattern) for pattern in _NOT_SOURCE) or is_environment(folder)


def project_of(root: Path, files: Sequence[str]) -> Path:
    """Without a project's settings, pytest's root is merely a folder above both the tests and the user."""
    if not files or any((root / name).exists() for name in _SETTINGS):
        return root
    return Path(os.path.commonpath([(root / file).parent for file in files]))


def seems_to_hold_tests(root: Path) -> bool:
    """By the usual names. A folder for tests counts even if they are gone: that must not pass."""
    if (root / "tests").is_dir() or (root / "test").is_dir():
        return True
    for folder, folders, files in os.walk(root):
        if any(fnmatch(file, pattern) for file in files for pattern in _TEST_FILES):
            return True
        folders[:] = [name for name in folders if not holds_no_source(Path(folder, name))]
    return False
