"""What instantiation for devices and for backends have in common."""

import inspect
from collections.abc import Collection, Iterable

from qtest.parametrization import ParametrizeError
from qtest.parametrization.case import Target

Names = str | Iterable[str] | None


class EveryTest(Target):
    """A target for which each test is a template, parametrized or not."""

    def wants(self, name: str, member: object) -> bool:
        if not name.startswith("test") or inspect.isclass(member):
            return super().wants(name, member)
        is_fixture = type(member).__module__.startswith("_pytest.")
        return (callable(member) or isinstance(member, classmethod)) and not is_fixture


def checked_choice(
    cls: type, only_for: Names, except_for: Names, known: Collection[str]
) -> tuple[list[str], list[str]]:
    """``only_for`` and ``except_for`` as lists. A misspelt name would drop tests without a word."""
    only, excepted = (
        [names] if isinstance(names, str) else list(names or ()) for names in (only_for, except_for)
    )
    for name in only + excepted:
        if name not in known:
            raise ParametrizeError(
                f"{cls.__name__}: only_for or except_for names {name!r}, which is none of {', '.join(known)}"
            )
        if name in only and name in excepted:
            raise ParametrizeError(f"{cls.__name__}: {name!r} is in both only_for and except_for")
    return only, excepted
