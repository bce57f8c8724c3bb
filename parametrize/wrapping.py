"""Wrappers that keep a test what it was: named, marked, and a coroutine function if it was one."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext, suppress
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

    def call(*args: Any, **kwargs: Any) -> Any:
        with before(args, kwargs) or nullcontext():
            return _finished(test(*args, **kwargs))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with before(args, kwargs) or nullcontext():
            return await test(*args, **kwargs)

    wrapper = functools.wraps(test)(call_async if inspect.iscoroutinefunction(test) else call)
    # mock.patch joins the list of an inner patch when it finds one, and would so reach every case.
    vars(wrapper).pop("patchings", None)
    return wrapper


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
