"""The ways in which a check can fail, and the descriptions that a known defect gives of its own."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from qtest.defects.isolation import Crashed

# What torch raises to refuse an input. Anything else, such as a NameError, is a mistake in the test.
REFUSALS = (RuntimeError, ValueError, TypeError, IndexError)


class Accepted(AssertionError):
    """Invalid input raised nothing."""


class Mutated(AssertionError):
    """An input was changed."""


@contextmanager
def must_refuse(invalid: bool = True) -> Iterator[None]:
    """Requires the block to raise if its input is ``invalid``, and to succeed if not."""
    try:
        yield
    except REFUSALS:
        if not invalid:
            raise
    else:
        if invalid:
            raise Accepted("invalid input was accepted")


@dataclass(frozen=True)
class Symptom:
    """A kind of failure whose message contains the regular expression ``pattern``."""

    pattern: str = ""
    label: ClassVar[str]

    def covers(self, failure: "Failure") -> bool:
        return failure.kind is type(self) and re.search(self.pattern, failure.message) is not None


@dataclass(frozen=True)
class Wrong(Symptom):
    """A wrong result, or a failed assertion of a suite.

    Four fields keep an operator's excused samples under test. ``steps`` bounds the error. ``like`` is
    a reference for what the defective kernel computes instead. ``as_if`` takes the case and returns the
    arguments that the kernel mistakes, as it sees them. ``amend`` takes what the reference expects and the
    case, and returns what the kernel makes of it.
    """

    steps: float = math.inf
    like: Callable[..., Any] | None = None
    as_if: Callable[[Any], Mapping[str, Any]] | None = None
    amend: Callable[[Any, Any], Any] | None = None
    label = "wrong result"

    @property
    def has_model(self) -> bool:
        return bool(self.like or self.as_if or self.amend)

    def covers(self, failure: "Failure") -> bool:
        return super().covers(failure) and failure.steps <= self.steps


class Raises(Symptom):
    """Valid input raises. The pattern is searched in ``TypeName: message``."""

    label = "raises"


class Crashes(Symptom):
    """The process dies. The pattern is searched in the signal's name."""

    label = "crash"


class Accepts(Symptom):
    """Invalid input raises nothing."""

    label = "accepts invalid input"


class Mutates(Symptom):
    """An input is changed by the call."""

    label = "changes its input"


@dataclass(frozen=True)
class Failure:
    """What went wrong in one check. ``steps`` is infinite where the error is not counted in steps."""

    kind: type[Symptom]
    message: str
    steps: float = math.inf

    @classmethod
    def of(cls, error: Exception) -> Self:
        if isinstance(error, Crashed):
            return cls(Crashes, str(error))
        if isinstance(error, Accepted):
            return cls(Accepts, str(error))
        if isinstance(error, Mutated):
            return cls(Mutates, str(error))
        if isinstance(error, AssertionError):
            return cls(Wrong, str(error))
        return cls(Raises, f"{type(error).__name__}: {error}")

    def __str__(self) -> str:
        return f"{self.kind.label}: {self.message}"
