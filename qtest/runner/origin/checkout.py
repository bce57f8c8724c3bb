"""What git knows about the working tree. Outside a repository, every answer is empty."""

import re
from pathlib import Path, PurePosixPath

from qtest.runner.origin.folders import holds_no_source
from qtest.triage.git import git

MAX_ANCESTORS = 100
_REMOTE_TRUNKS, _LOCAL_TRUNKS = ("origin/HEAD", "origin/main", "origin/master"), ("main", "master")
_RELEASE = re.compile(
    r"refs/(heads|remotes/[^/]+)/((releases?|stable|maint(enance)?)([-_/].*)?|v?\d+\.[\dx].*)"
)
_STEERS_PYTEST = re.compile(r".*\.py|\.?pytest\.(ini|toml)|pyproject\.toml|tox\.ini|setup\.cfg")


def resolve(name: str) -> str:
    return git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")


def current_branch() -> str:
    return git("branch", "--show-current")


def top() -> Path | None:
    folder = git("rev-parse", "--show-toplevel")
    return Path(folder) if folder else None


def branches() -> list[str]:
    """By their full names, the remotes' too."""
    return git("for-each-ref", "--format=%(refname)", "refs/heads", "refs/remotes").splitlines()


def release_branches() -> list[str]:
    return list(filter(_RELEASE.fullmatch, branches()))


def trunk_tip(name: str, *, trust_local: bool) -> str:
    """The newest known commit of the branch ``name``, or else of the default branch."""
    remote, local = ((f"origin/{name}",), (name,)) if name else (_REMOTE_TRUNKS, _LOCAL_TRUNKS)
    return next(filter(None, map(resolve, remote + local if trust_local else remote)), "")


def parents(commit: str) -> list[str]:
    """Read from the commit itself, since a shallow clone hides them from ``git log``."""
    header = git("cat-file", "commit", commit).partition("\n\n")[0]
    return [line.removeprefix("parent ") for line in header.splitlines() if line.startswith("parent ")]


def ancestors(commit: str) -> tuple[str, ...]:
    return tuple(
        git(
            "rev-list", "--first-parent", f"--max-count={MAX_ANCESTORS}", "--end-of-options", f"{commit}^"
        ).split()
    )


def uncommitted() -> list[str]:
    """Edited files, and new ones that tests may be made of. Others are taken for earlier steps' output."""
    entries = git("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all").split("\0")
    edited = [entry[3:] for entry in entries if entry and not entry.startswith("??")]
    new = [entry[3:] for entry in entries if entry.startswith("??") and _may_be_source(entry[3:])]
    root = (top() if new else None) or Path()
    return edited + [name for name in new if not any(holds_no_source(root / up) for up in _folders(name))]


def _folders(name: str) -> tuple[PurePosixPath, ...]:
    return tuple(PurePosixPath(name).parents)[:-1]


def _may_be_source(name: str) -> bool:
    among_tests = any(folder.name in ("test", "tests", "testing") for folder in _folders(name))
    return among_tests or bool(_STEERS_PYTEST.fullmatch(PurePosixPath(name).name))


def renamed_since(commit: str) -> dict[str, str]:
    """The new name for each old one, whether or not that is committed."""
    listed = ("--name-status", "-z", "--find-renames", "--diff-filter=R", "--no-relative")
    fields = git("diff", *listed, "--end-of-options", commit).split("\0")
    return dict(zip(fields[1::3], fields[2::3], strict=True))


def changed_since(commit: str) -> list[str]:
    """Both names of a renamed file count."""
    names = git(
        "diff", "--name-only", "-z", "--no-renames", "--no-relative", "--end-of-options", commit, "HEAD"
    )
    return list(filter(None, names.split("\0")))
