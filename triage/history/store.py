"""Where a history's immutable files are kept: a folder, or any other map from names to bytes."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Protocol

from qtest.triage.errors import InputError


class Store(Protocol):
    """Names have the form ``kind/file``. A reader sees a file whole or not at all."""

    location: str

    def names(self, kind: str) -> list[str]: ...

    def read(self, names: Iterable[str]) -> dict[str, bytes]:
        """Those of the files that exist."""

    def writing(self) -> AbstractContextManager[None]:
        """Keeps other writers out. ``write`` and ``delete`` are called within it."""

    def write(self, files: Mapping[str, bytes]) -> None:
        """Store in order, so that a file never appears before those that it refers to."""

    def delete(self, names: Iterable[str]) -> None: ...


class FolderStore:
    """Fit to be committed: two writers never make different files with one name."""

    def __init__(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder}: a history is a folder or a database URL, and this is a file")
        self.folder = folder
        self.location = str(folder)

    def names(self, kind: str) -> list[str]:
        files = os.listdir(self.folder / kind) if (self.folder / kind).is_dir() else []
        return [f"{kind}/{file}" for file in files if file.endswith(".gz") and not file.startswith(".")]

    def read(self, names: Iterable[str]) -> dict[str, bytes]:
        files = {}
        for name in names:
            with suppress(FileNotFoundError), open(os.path.join(self.location, name), "rb") as file:
                files[name] = file.read()
        return files

    @contextmanager
    def writing(self) -> Iterator[None]:
        from filelock import FileLock

        work = self.folder / ".work"
        work.mkdir(parents=True, exist_ok=True)
        with FileLock(work / "lock"):
            (work / ".gitignore").write_text("*\n")
            yield

    def write(self, files: Mapping[str, bytes]) -> None:
        draft = self.folder / ".work" / "draft"
        for name, content in files.items():
            path = self.folder / name
            path.parent.mkdir(exist_ok=True)
            draft.write_bytes(content)
            draft.replace(path)

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            (self.folder / name).unlink()


class Overlay:
    """Reads through to another store, if there is one, and keeps what is written in memory."""

    def __init__(self, below: Store | None) -> None:
        self.below = below
        self.location = below.location if below else "memory"
        self.files: dict[str, bytes] = {}

    def names(self, kind: str) -> list[str]:
        own = [name for name in self.files if name.startswith(f"{kind}/")]
        return list(dict.fromkeys(own + (self.below.names(kind) if self.below else [])))

    def read(self, names: Iterable[str]) -> dict[str, bytes]:
        names = list(names)
        own = {name: self.files[name] for name in names if name in self.files}
        return (self.below.read(names) if self.below else {}) | own

    def writing(self) -> AbstractContextManager[None]:
        return nullcontext()

    def write(self, files: Mapping[str, bytes]) -> None:
        self.files.update(files)

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            del self.files[name]
