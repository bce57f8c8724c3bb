"""A history's files as rows of one table, for teams that share a database instead of a branch."""

import re
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from zlib import crc32

import sqlalchemy as sql
from sqlalchemy.exc import SQLAlchemyError

from qtest.triage.errors import HistoryUnavailable, InputError
from qtest.triage.text import clean

_FILES = sql.Table(
    "qtest_history",
    sql.MetaData(),
    sql.Column("name", sql.Text, primary_key=True),
    sql.Column("content", sql.LargeBinary, nullable=False),
)
_WRITER_LOCK = crc32(b"qtest_history")
_BATCH = 5_000
# A server that stops answering ends the wait, whether before or after the connection is made.
_TIMEOUTS = {"connect_timeout": "10", "keepalives_idle": "10", "tcp_user_timeout": "30000"}
_SECOND_AT_SIGN = re.compile(r"://[^:/]*:[^@]*@[^=]*@")


def _engine(location: str) -> sql.Engine:
    if _SECOND_AT_SIGN.search(location):
        raise InputError("the history's URL has an @ in its password; write it as %40")
    url = sql.make_url(location)
    backend = url.drivername.partition("+")[0]
    if backend in ("postgres", "postgresql"):
        query = {**_TIMEOUTS, **url.query}
        return sql.create_engine(
            url.set(drivername="postgresql+psycopg", query=query), poolclass=sql.StaticPool
        )
    if backend == "sqlite":
        return sql.create_engine(url, connect_args={"timeout": 600}, poolclass=sql.StaticPool)
    raise InputError(f"a history URL starts with postgresql:// or sqlite://, not {backend}://")


class DatabaseStore:
    """Each ``writing`` block is one transaction. Reading needs no right but ``SELECT``."""

    def __init__(self, location: str) -> None:
        try:
            self._engine = _engine(location)
        except ImportError as error:
            raise InputError(
                "a PostgreSQL history needs the driver: install qtest's extra 'postgres'"
            ) from error
        except (SQLAlchemyError, ValueError) as error:
            raise InputError(
                "the history looks like a database URL, but is none: write "
                "postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE, or begin a folder's name with ./"
            ) from error
        self.location = self._engine.url.set(query={}).render_as_string(hide_password=True)
        self._open: sql.Connection | None = None
        weakref.finalize(self, self._engine.dispose)

    @contextmanager
    def _transaction(self) -> Iterator[sql.Connection]:
        try:
            if self._open:
                yield self._open
            else:
                with self._engine.begin() as connection:
                    yield connection
        except SQLAlchemyError as error:
            cause = clean(str(getattr(error, "orig", error)))
            raise HistoryUnavailable(f"{self.location}: {' '.join(cause.split())}") from error

    def names(self, kind: str) -> list[str]:
        with self._transaction() as connection:
            if not sql.inspect(connection).has_table(_FILES.name):
                return []
            return list(
                connection.scalars(sql.select(_FILES.c.name).where(_FILES.c.name.startswith(f"{kind}/")))
            )

    def read(self, names: Iterable[str]) -> dict[str, bytes]:
        files: dict[str, bytes] = {}
        for among in _batches(names):
            with self._transaction() as connection:
                if sql.inspect(connection).has_table(_FILES.name):
                    files.update(
                        (name, content) for name, content in connection.execute(_FILES.select().where(among))
                    )
        return files

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._transaction() as connection:
            if connection.dialect.name == "postgresql":
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_WRITER_LOCK)))
            else:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            _FILES.create(connection, checkfirst=True)
            self._open = connection
            try:
                yield
            finally:
                self._open = None

    def write(self, files: Mapping[str, bytes]) -> None:
        self.delete(files)  # Replaces any that are damaged.
        with self._transaction() as connection:
            connection.execute(_FILES.insert(), [{"name": name, "content": files[name]} for name in files])

    def delete(self, names: Iterable[str]) -> None:
        with self._transaction() as connection:
            for among in _batches(names):
                connection.execute(_FILES.delete().where(among))


def _batches(names: Iterable[str]) -> Iterator[sql.ColumnElement[bool]]:
    """Conditions that together select the names, each within the database's limit on parameters."""
    listed = list(names)
    for start in range(0, len(listed), _BATCH):
        yield _FILES.c.name.in_(listed[start : start + _BATCH])
