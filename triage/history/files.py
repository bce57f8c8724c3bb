"""History files: gzipped JSON, named by their content. gzip's checksum shows any damage."""

import gzip
import io
import zlib
from collections.abc import Iterable
from hashlib import sha256
from typing import Annotated, Any, TypeVar

import msgspec

from qtest.triage.history.store import Store

T = TypeVar("T")

Digest = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{24}\Z")]

OBJECTS = "objects"
RUNS = "runs"


def digest_of(content: bytes) -> str:
    return sha256(content).hexdigest()[:24]


def object_name(digest: str) -> str:
    return f"{OBJECTS}/{digest}.json.gz"


def pack(content: bytes) -> bytes:
    """Unlike that of ``gzip.compress``, this header is the same on every system and Python."""
    packed = io.BytesIO()
    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as file:
        file.write(content)
    return packed.getvalue()


def unpack(packed: bytes | None) -> bytes | None:
    """The content, or ``None`` if the file is absent or damaged."""
    try:
        return zlib.decompress(packed or b"", wbits=31)
    except zlib.error:
        return None


class NewObjects(dict[str, bytes]):
    """The objects that a run refers to, by file name, not yet packed."""

    def add(self, value: object) -> str:
        content = msgspec.json.encode(value)
        digest = digest_of(content)
        self[object_name(digest)] = content
        return digest


class Objects:
    """Reads each object once, and remembers which ones were damaged."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._values: dict[str, Any] = {}
        self.damaged: list[str] = []

    def load(self, digests: Iterable[str], kind: type[T]) -> list[T]:
        """The objects in order. A damaged one is empty."""
        digests = list(digests)
        wanted = {object_name(digest): digest for digest in digests if digest not in self._values}
        files = self._store.read(wanted) if wanted else {}
        for name, digest in wanted.items():
            try:
                self._values[digest] = msgspec.json.decode(unpack(files.get(name)) or b"", type=kind)
            except msgspec.DecodeError:
                self._values[digest] = kind()
                self.damaged.append(name)
        return [self._values[digest] for digest in digests]
