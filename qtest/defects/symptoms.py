"""The ways in which a check can fail, and the descriptions that a known defect gives of its own."""

import math
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from qtest.defects.isolation import Crashed, origin_of

# What torch raises to refuse an input. Anything else, such as a NameError, is a mistake in the test.
REFUSALS = (RuntimeError, ValueError, TypeError, IndexError)
TORCHS_MODULES = r"(torch|torchao)\.(?!testing\b)"


class Accepted(AssertionError):
    """Invalid input raised nothing."""


class Mutated(AssertionError):
    """An input was changed."""


def is_refusal(error: Exception) -> bool:
    return isinstance(error, REFUSALS) or _is_torchs_assertion(error)


def _is_torchs_assertion(error: Exception) -> bool:
    """Torch and torchao refuse input with ``assert`` too, which says nothing about a result."""
    return isinstance(error, AssertionError) and bool(re.match(TORCHS_MODULES, origin_of(error).module))


@contextmanager
def must_refuse(invalid: bool = True) -> Iterator[None]:
    """Requires the block to raise if its input is ``invalid``, and to succeed if not."""
    try:
        yield
    except (*REFUSALS, AssertionError) as error:
        # An assertion is a refusal only if torch or torchao made it.
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        by_torch = re.match(TORCHS_MODULES, frame.f_globals.get("__name__", ""))
        if not invalid or (isinstance(error, AssertionError) and not by_torch):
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
        return isinstance(self, failure.kind) and re.search(self.pattern, failure.message) is not None


@dataclass(frozen=True)
class Wrong(Symptom):
    """A wrong result, or a failed assertion of a suite.

    ``steps`` bounds the error, and four fields predict the result, so that excused cases stay under test.
    ``like`` is a reference for what the defective kernel computes. ``as_if`` takes the case and returns the
    arguments that the kernel mistakes, as it sees them. ``amend`` takes what is expected and the case, and
    returns what torch makes of it. ``instead`` says in words what torch does, for a test that asserts that
    itself with `known`. ``unpredictable`` is the reason why there can be neither bound nor prediction.
    """

    steps: float = math.inf
    like: Callable[..., Any] | None = None
    as_if: Callable[[Any], Mapping[str, Any]] | None = None
    amend: Callable[[Any, Any], Any] | None = None
    instead: str = ""
    unpredictable: str = ""
    label = "wrong result"

    @property
    def predicts(self) -> bool:
        return bool(self.like or self.as_if or self.amend or self.instead)

    @property
    def is_bounded(self) -> bool:
        """Whether some wrong results are beyond this symptom, whatever their message."""
        return self.predicts or math.isfinite(self.steps)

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
        if _is_torchs_assertion(error):
            origin = origin_of(error)
            return cls(Raises, f"AssertionError: {str(error) or f'in {origin.function}: {origin.line}'}")
        if isinstance(error, AssertionError):
            return cls(Wrong, str(error))
        return cls(Raises, f"{type(error).__name__}: {error}")

    def __str__(self) -> str:
        return f"{self.kind.label}: {self.message}"
