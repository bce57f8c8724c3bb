"""Wrappers that keep a test what it was: named, marked, and a coroutine function if it was one."""

import functools
import inspect
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

Test = Callable[..., Any]
Decorator = Callable[[Test], Test]
Hook = Callable[[tuple[Any, ...], dict[str, Any]], AbstractContextManager[Any] | None]

# pytest and unittest leave the frames of such a module out of a failure's traceback.
__tracebackhide__ = __unittest = True


def wrap(test: Test, before: Hook = lambda args, kwargs: None) -> Test:
    """A new function that calls ``before(args, kwargs)`` and then ``test``.

    The hook may raise, change ``kwargs``, or return a context in which the test is to run.
    """

    # A mock.patch above joins the list of one below, if it finds that, and would so reach every case.
    # It finds this list instead, which joins the one below only while this wrapper runs.
    below: list[Any] | None = getattr(test, "patchings", None)
    above: list[Any] = []

    def call(*args: Any, **kwargs: Any) -> Any:
        with before(args, kwargs) or nullcontext(), _joined(below, above):
            return _finished(test(*args, **kwargs))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with before(args, kwargs) or nullcontext(), _joined(below, above):
            return await test(*args, **kwargs)

    wrapper = functools.wraps(test)(call_async if inspect.iscoroutinefunction(test) else call)
    if below is not None:
        vars(wrapper)["patchings"] = above
    return wrapper


def _joined(below: list[Any] | None, above: list[Any]) -> AbstractContextManager[None]:
    return _extended(below, above) if below is not None and above else nullcontext()


@contextmanager
def _extended(patches: list[Any], more: list[Any]) -> Iterator[None]:
    size = len(patches)
    patches += more
    try:
        yield
    finally:
        del patches[size:]


def without_mocks(parameters: list[inspect.Parameter], patches: Iterable[Any]) -> list[inspect.Parameter]:
    """The parameters that these ``mock.patch`` decorators leave unfilled."""
    parts = [part for patch in patches for part in (patch, *patch.additional_patchers)]
    mocks = [part for part in parts if part.new is sys.modules[type(part).__module__].DEFAULT]
    keywords = {part.attribute_name for part in mocks}
    positional = sum(part.attribute_name is None for part in mocks)
    return [parameter for parameter in parameters[positional:] if parameter.name not in keywords]


def synchronous(test: Test) -> Test:
    """Runs an async test to its end, for runners that would drop its coroutine and report a pass."""
    return functools.wraps(test)(lambda *args, **kwargs: _finished(test(*args, **kwargs)))


def _finished(result: Any) -> Any:
    """Runs a coroutine that nobody else would. A plain decorator on an async test returns one."""
    if not inspect.isawaitable(result):
        return result
    import asyncio

    with suppress(RuntimeError):
        asyncio.get_running_loop()
        return result  # The caller is async, and awaits it.
    return asyncio.run(_await(result))


async def _await(result: Awaitable[Any]) -> Any:
    return await result


def first_foreign(test: Test) -> Test:
    """The outermost function under our wrappers: the one that really receives the arguments."""
    found: Test = inspect.unwrap(
        test, stop=lambda layer: getattr(layer, "__globals__", None) is not globals()
    )
    return found
