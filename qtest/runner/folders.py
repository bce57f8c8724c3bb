"""Which of a project's folders hold its own files."""

import os
from fnmatch import fnmatch
from pathlib import Path

_NOT_SOURCE = (".*", "__pycache__", "*.egg", "*.egg-info", "build", "dist", "node_modules", "site-packages")
_TEST_FILES = ("test_*.py", "*_test.py")


def is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")


def holds_no_source(folder: Path) -> bool:
    """Much as pytest decides where not to look."""
    return any(fnmatch(folder.name, pattern) for pattern in _NOT_SOURCE) or is_environment(folder)


def seems_to_hold_tests(root: Path) -> bool:
    """By the usual names. A folder for tests counts even if they are gone: that must not pass."""
    if (root / "tests").is_dir() or (root / "test").is_dir():
        return True
    for folder, folders, files in os.walk(root):
        if any(fnmatch(file, pattern) for file in files for pattern in _TEST_FILES):
            return True
        folders[:] = [name for name in folders if not holds_no_source(Path(folder, name))]
    return False
