"""Finds the user's function, and checks what it returns on one backend."""

import importlib
import importlib.util
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from qtest.checking.inputs import Subject, subject, through_flow
from qtest.checking.result import Result, UsageError
from qtest.checking.supervision import ENDLESS, Progress, supervise
from qtest.defects import Crashed, isolated
from qtest.generation.backends import Backend


def load(target: str) -> Callable[[], Any]:
    """`target` is FILE:FUNCTION, where FILE is a path or a module's name."""
    file, _, name = target.rpartition(":")
    if not (file and name):
        raise UsageError(f"{target!r} must be FILE:FUNCTION, as in model.py:build")
    is_path = file.endswith(".py") or os.sep in file
    if is_path and not Path(file).is_file():
        raise UsageError(f"{file}: no such file")
    sys.path[:0] = [str(Path(file).resolve().parent), os.getcwd()] if is_path else [os.getcwd()]
    with _users_code(f"importing {file}"):
        module = _import_file(Path(file)) if is_path else importlib.import_module(file)
    function = getattr(module, name, None)
    if not callable(function):
        raise UsageError(f"{file} has no function {name!r}")
    found: Callable[[], Any] = function
    return found


def _import_file(path: Path) -> ModuleType:
    """Under its own name, which TorchScript and pickle look up, unless another module has that."""
    name = path.stem if path.stem not in sys.modules else f"qtest_checked_{path.stem}"
    loader = importlib.machinery.SourceFileLoader(name, str(path.resolve()))
    spec = importlib.util.spec_from_file_location(name, loader.path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def check_on(backend: Backend, function: Callable[[], Any], flow: str | None, progress: Progress) -> Result:
    """In a process of its own, so that nothing that the function does is left for the next backend."""
    title = f"{getattr(function, '__name__', 'the function')}() on {backend}"

    def build_and_check() -> Result:
        with backend.activated():
            progress("building the model")
            torch.manual_seed(0)
            warnings.filterwarnings("ignore", "(?s).*deprecated", module="torch")  # Of all of torch.ao.
            with _users_code(title):
                returned = function()
            return replace(supervise(_subject(returned, flow, title), progress), backend=backend.name)

    try:
        return isolated(build_and_check, ENDLESS)
    except Crashed as crash:
        raise UsageError(f"{title} ended the process with {crash}") from None


def _subject(returned: Any, flow: str | None, title: str) -> Subject:
    size = len(returned) if isinstance(returned, tuple | list) else None
    got = f"a {type(returned).__name__}" if size is None else f"{size} values"
    if flow is None:
        if size != 3:
            wanted = "(quantized, batches, float_model), or (float_model, batches) with --flow"
            raise UsageError(f"{title} returned {got}; it must return {wanted}")
        return subject(*returned)
    if size != 2:
        raise UsageError(f"{title} returned {got}; with --flow it must return (float_model, batches)")
    with _users_code(f"the flow {flow}"):
        return through_flow(flow, *returned)


@contextmanager
def _users_code(title: str) -> Iterator[None]:
    """An error becomes a message with the place where the user's code met it."""
    try:
        yield
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [each for each in frames if not _is_installed(each.filename)]
        where = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        raise UsageError(f"{title} failed{where}: {type(error).__name__}: {error}") from None


def _is_installed(file: str) -> bool:
    return (
        file.startswith(("<", sys.prefix, sys.base_prefix, str(Path(__file__).parents[1])))
        or "site-packages" in file
    )


@contextmanager
def printing_to_stderr() -> Iterator[None]:
    """Keeps what the user's code prints, from Python or not, out of the report."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
