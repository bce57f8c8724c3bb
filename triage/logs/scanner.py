"""Applies the rules to a line. Patterns run only on lines that hold one of their rule's texts."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from operator import attrgetter

from qtest.triage.logs.rules import (
    WEIGHTS,
    Rank,
    Role,
    Rule,
    Search,
    UserRule,
    builtin_rules,
    has_text,
    spellings,
)
from qtest.triage.model.findings import Cause

_EVERY_LINE = frozenset("\n")
_LOOSE = (Rank.HINT, Rank.GUESS)
_VETOES = (Role.CHATTER, Role.NOISE, Role.IGNORE)


Mark = tuple[Role, str]
"""What a line says about the course of the job, with the name that it gives."""


class _Compiled:
    """A rule whose pattern is compiled on first use: a small log needs few, and all would take a while."""

    def __init__(self, rule: Rule, position: int) -> None:
        self.rule = rule
        self.position = position
        self.texts = spellings(rule)

    @cached_property
    def search(self) -> Search:
        return self.rule.compile()

    def matches(self, text: str) -> bool:
        return has_text(self.texts, text) and self.search(text) is not None


class Scanner:
    """The built-in rules and a project's own, ready to search."""

    def __init__(self, own: Sequence[UserRule] = ()) -> None:
        rules = [_Compiled(rule, position) for position, rule in enumerate((*own, *builtin_rules()))]
        vetoes = [each for each in rules if each.rule.role in _VETOES]
        self._vetoes_of = {
            each: [veto for veto in vetoes if _overrules(veto.rule, each.rule)] for each in rules
        }
        self._hints = [each for each in rules if each.rule.rank in _LOOSE]
        self._chatter = [each for each in vetoes if each.rule.role is not Role.NOISE]
        self.by_text: defaultdict[str, list[_Compiled]] = defaultdict(list)
        for each in rules:
            if each.rule.role not in _VETOES and each.rule.rank not in _LOOSE:
                for text in each.texts or _EVERY_LINE:
                    self.by_text[text].append(each)
        self._candidates = lru_cache(4096)(self._rules_of)

    def read(self, text: str, found: frozenset[str]) -> tuple[Rule | None, list[Mark]]:
        """The first rule that takes a line for a failure, and its marks. It holds the texts ``found``."""
        ranked, marking = self._candidates(found)
        marks = []
        for each in marking:
            if each.rule.role and (match := each.search(text)):
                marks.append((each.rule.role, match[match.lastindex] if match.lastindex else ""))
        for each in ranked:
            if each.search(text):
                return self._unless_vetoed(each, text), marks
        return None, marks

    def hint(self, text: str) -> Rule | None:
        """Judge a line by the rules that are too loose to search a whole log with."""
        first = next((each for each in self._hints if each.matches(text)), None)
        return self._unless_vetoed(first, text) if first else None

    def is_chatter(self, text: str) -> bool:
        return any(each.matches(text) for each in self._chatter)

    def _rules_of(self, found: frozenset[str]) -> tuple[list[_Compiled], list[_Compiled]]:
        triggered = {each for text in found for each in self.by_text.get(text, ())}
        rules = sorted(triggered, key=attrgetter("position"))
        return [each for each in rules if each.rule.rank], [each for each in rules if each.rule.role]

    def _unless_vetoed(self, matched: _Compiled, text: str) -> Rule | None:
        for veto in self._vetoes_of[matched]:
            if veto.matches(text):
                return None
        return matched.rule


def _overrules(veto: Rule, rule: Rule) -> bool:
    if veto.role is Role.IGNORE or isinstance(rule, UserRule):
        return veto.role is Role.IGNORE
    if veto.role is Role.CHATTER:
        return rule.rank in _LOOSE
    return rule.weight < WEIGHTS[Rank.FAILURE] or rule.cause is Cause.INFRA
