"""What a rule is, and how the built-in files beside this one and a project's own rules are loaded."""

import re
from collections.abc import Callable, Collection, Iterable
from enum import StrEnum
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, cast

from msgspec import Meta, Struct

from qtest.triage.config import FILE_NAME, convert, parse_toml
from qtest.triage.errors import InputError
from qtest.triage.model.findings import Cause

USER_PATTERN_SECONDS = 0.25

Search = Callable[[str], re.Match[str] | None]


class Rank(StrEnum):
    """How much a line says about why the job failed."""

    EXIT = "exit"
    """Only that something exited badly."""
    SUMMARY = "summary"
    """A tool says that it failed, but not why."""
    GUESS = "guess"
    """Sounds unhappy. Tried just before a failure, like ``HINT``, and never searched for."""
    HINT = "hint"
    """Has a word or the shape of an error, in no known format."""
    ERROR = "error"
    """An error message, of the kind that programs also print and survive."""
    FAILURE = "failure"
    """Does not appear unless a test, build or check has failed."""
    DETAIL = "detail"
    """Such a failure with its reason."""
    DECISIVE = "decisive"
    """Ends the job whatever else went on."""


WEIGHTS = dict(zip(Rank, (0, 24, 27, 34, 55, 80, 90, 110), strict=True))


class Role(StrEnum):
    """What a line says about the course of the job. A group in the pattern names a step."""

    STEP = "step"
    CLEANUP = "cleanup"
    """A step begins that runs whether or not the job's work succeeded."""
    LABEL = "label"
    """Names what runs now, without saying that what ran before has passed."""
    ANNOTATION = "annotation"
    """The step fails, and may print more."""
    STEP_FAILED = "step_failed"
    STEP_PASSED = "step_passed"
    JOB_FAILED = "job_failed"
    JOB_PASSED = "job_passed"
    RECOVERED = "recovered"
    """A retry or a success: the step outlived its errors so far."""
    CHATTER = "chatter"
    """Progress and advice. Overrules hints and guesses."""
    NOISE = "noise"
    """Looks like an error and is none. Overrules every rule below ``FAILURE``, and those of ``infra``."""
    IGNORE = "ignore"
    """Overrules every rule."""


class Rule(Struct, frozen=True, cache_hash=True, forbid_unknown_fields=True):
    """Matches a line that holds one of ``text`` and in which ``pattern`` is found. See docs/logs.md."""

    name: str
    text: tuple[Annotated[str, Meta(min_length=1, max_length=200)], ...] = ()
    pattern: Annotated[str, Meta(max_length=2000)] = ""
    cause: Cause = Cause.OTHER
    rank: Rank | None = None
    role: Role | None = None
    below: bool = False
    """The line is a heading: the next one that has words is what explains."""
    skip: str = ""
    """With ``below``: the pattern of lines to pass over."""
    until: str = ""
    """With ``below``: the pattern of a line that is no longer under the heading."""
    unless: str = ""
    """With ``below``: the pattern of a line which shows that the heading is another tool's."""
    opens: bool = False
    """The line names a failed test, and the next error is that test's."""
    fetch: bool = False
    """Something could not be fetched. That is the change's fault unless the network failed just before."""
    needs: Literal["", "remote", "repository", "image", "setup"] = ""
    """For ``infra``: a remote host nearby, a repository or image that exists, or the runner's setup."""
    exits: Literal["", "one", "part"] = ""
    """For a ``summary``: its tool then exits with 1, or it prints such a line for each part that failed."""
    examples: tuple[str, ...] = ()

    @property
    def weight(self) -> int:
        return WEIGHTS[self.rank] if self.rank else -1

    def compile(self) -> Search:
        return re.compile(self.pattern).search


class UserRule(Rule, frozen=True):
    """A rule from ``qtest.toml``. Nobody has vetted its pattern, so that runs under a time limit."""

    def compile(self) -> Search:
        import regex  # Only projects with rules of their own pay for the import.

        try:
            compiled = regex.compile(self.pattern)
        except (regex.error, OverflowError, RecursionError, ValueError) as error:
            raise self.refusal(f"its pattern is not valid: {error}") from error

        def search(text: str) -> re.Match[str] | None:
            try:
                return cast(re.Match[str] | None, compiled.search(text, timeout=USER_PATTERN_SECONDS))
            except TimeoutError as error:
                raise self.refusal(
                    f"its pattern ran for over {USER_PATTERN_SECONDS} s on the line {text[:60]!r}; "
                    "avoid a repeat inside a repeat, such as (a|aa)+"
                ) from error

        return search

    def refusal(self, problem: str) -> InputError:
        return InputError(f"{FILE_NAME}: rule {self.name!r}: {problem}")


class _Family(Struct, forbid_unknown_fields=True):
    rules: tuple[Rule, ...]


@cache
def builtin_rules() -> tuple[Rule, ...]:
    """In order of precedence on one line: those of known tools by rank, then the general ones as written."""
    families = {
        file.stem: parse_toml(file.read_bytes(), _Family, str(file)).rules
        for file in sorted(Path(__file__).parent.glob("*.toml"))
    }
    general = families.pop("general")
    return (*sorted(chain(*families.values()), key=_precedence), *general)


def _precedence(rule: Rule) -> tuple[int, bool, bool, bool]:
    """Download errors and lint findings come in the compiler's format too, so theirs are tried first."""
    return -rule.weight, rule.cause is not Cause.INFRA, rule.cause is not Cause.LINT, bool(rule.needs)


def user_rules(tables: Iterable[dict[str, Any]]) -> tuple[UserRule, ...]:
    """Check the ``[[rules]]`` of ``qtest.toml``. Unless they say otherwise, they outrank ours."""
    rules = []
    for position, table in enumerate(tables, 1):
        defaults = {} if "role" in table else {"rank": Rank.DECISIVE}
        rule = convert(defaults | table, UserRule, f"{FILE_NAME}: rule {position}")
        _check(rule)
        rules.append(rule)
    return tuple(rules)


def _check(rule: UserRule) -> None:
    search = rule.compile()
    if rule.skip or rule.until or rule.unless:
        raise rule.refusal("`skip`, `until` and `unless` are for the built-in rules")
    if not rule.text and search(""):
        raise rule.refusal("it matches every line; give it a `text`, or a `pattern` that needs some")
    for example in rule.examples:
        if not (has_text(spellings(rule), example) and search(example)):
            raise rule.refusal(f"it does not match its example {example!r}")


def spellings(rule: Rule) -> frozenset[str]:
    """Each text as written, and as it looks at the start of a sentence."""
    return frozenset(form for text in rule.text for form in (text, text[0].upper() + text[1:]))


def has_text(texts: Collection[str], line: str) -> bool:
    """Whether the line holds one of a rule's spellings, if it has any."""
    return not texts or any(map(f"\n{line}\n".__contains__, texts))
