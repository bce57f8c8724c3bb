"""What git knows about the working tree. Outside a repository, every answer is empty."""

from qtest.triage.git import git

MAX_ANCESTORS = 100
_TRUNK_NAMES = ("origin/HEAD", "origin/main", "origin/master", "main", "master")


def resolve(name: str) -> str:
    return git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")


def current_branch() -> str:
    return git("branch", "--show-current")


def trunk_tip(name: str = "") -> str:
    """The newest known commit of the branch ``name``, or else of the default branch."""
    return next(filter(None, map(resolve, (f"origin/{name}", name) if name else _TRUNK_NAMES)), "")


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
    """Edited files and new Python files. Other untracked files are taken for the output of earlier steps."""
    entries = git("status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal").split("\0")
    return [entry[3:] for entry in entries if entry and (not entry.startswith("??") or entry.endswith(".py"))]


def changed_since(commit: str) -> list[str]:
    """Both names of a renamed file count."""
    names = git(
        "diff", "--name-only", "-z", "--no-renames", "--no-relative", "--end-of-options", commit, "HEAD"
    )
    return list(filter(None, names.split("\0")))
