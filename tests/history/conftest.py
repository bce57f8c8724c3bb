"""Every kind of store, the database ones on a real PostgreSQL server that the tests start."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest


def _program(name):
    found = shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None)
    assert found, f"PostgreSQL's {name} is not installed; scripts/test installs it"
    return found


@pytest.fixture(scope="session")
def postgres():
    """The folder of the server's socket."""
    user = "postgres" if os.geteuid() == 0 else None  # The server refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def call(program, *arguments):
            command = [_program(program), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        call("initdb", "--auth=trust", "--username=qtest", "--no-sync", "--encoding=UTF8", "--locale=C")
        call("pg_ctl", "-l", "log", "-o", f"-k {folder} -c listen_addresses='' -c fsync=off", "start")
        yield folder
        call("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture(params=["folder", "sqlite", "postgresql"])
def location(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if request.param == "folder":
        return str(tmp_path / "history")
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/history.db"
    host, name = request.getfixturevalue("postgres"), f"history_{uuid.uuid4().hex}"
    with psycopg.connect(host=host, user="qtest", dbname="postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"postgresql://qtest@/{name}?host={host}"
