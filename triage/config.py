"""``qtest.toml``: a project's settings. An unknown key is an error that names it."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from qtest.triage.errors import InputError

FILE_NAME = "qtest.toml"

T = TypeVar("T")


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """``rules`` and ``bot`` are checked by the packages that use them, with ``convert``."""

    unstable_jobs: tuple[str, ...] = ()
    """Glob patterns of job names whose failures are shown but do not block."""
    optional_configs: tuple[str, ...] = ()
    """Glob patterns of configs that run on trunk but need not run on every change."""
    block_removed_tests: bool = False
    """Whether a test that the change removes or newly skips on purpose is missing too."""
    rules: tuple[dict[str, Any], ...] = ()
    bot: dict[str, Any] = {}


def matches(name: str, *patterns: str) -> bool:
    """A name may be given as it is, although its brackets would mean something else in a glob."""
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def convert(data: object, kind: type[T], source: str) -> T:
    """Check parsed data against ``kind``. ``source`` names it in the error."""
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{source}: {error}") from error


def parse_toml(content: bytes, kind: type[T], source: str) -> T:
    import tomllib

    try:
        data = tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{source}: not UTF-8 text ({error}); save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{source}: not valid TOML: {error}") from error
    return convert(data, kind, source)


def find_file(name: str, start: Path) -> Path | None:
    """The nearest file of that name in ``start`` or above it, within the repository."""
    for folder in (start, *start.parents):
        if (folder / name).is_file():
            return folder / name
        if (folder / ".git").exists():
            break
    return None


def load_config(path: Path | None = None) -> Config:
    """Read ``path``, or else the project's ``qtest.toml`` if it has one."""
    path = path or find_file(FILE_NAME, Path.cwd())
    return parse_toml(path.read_bytes(), Config, str(path)) if path else Config()
