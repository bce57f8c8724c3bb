"""Applies the rules to a line. Patterns run only on lines that hold one of their rule's texts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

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


class _Patterns(dict[Rule, Search]):
    """Compiles on first use: a small log needs few of the patterns, and all would take a while."""

    def __missing__(self, rule: Rule) -> Search:
        self[rule] = search = rule.compile()
        return search


class Scanner:
    """The built-in rules and a project's own, ready to search."""

    def __init__(self, own: Sequence[UserRule] = ()) -> None:
        rules = [*own, *builtin_rules()]
        self._order = {rule: position for position, rule in enumerate(rules)}
        vetoes = [rule for rule in rules if rule.role in _VETOES]
        self._vetoes_of = {rule: [veto for veto in vetoes if _overrules(veto, rule)] for rule in rules}
        self._hints = [rule for rule in rules if rule.rank in _LOOSE]
        self._chatter = [rule for rule in vetoes if rule.role is not Role.NOISE]
        self.by_text: defaultdict[str, list[Rule]] = defaultdict(list)
        for rule in rules:
            if rule.role not in _VETOES and rule.rank not in _LOOSE:
                for text in spellings(rule) or _EVERY_LINE:
                    self.by_text[text].append(rule)
        self._patterns = _Patterns()
        self._candidates = lru_cache(4096)(self._rules_of)

    def read(self, text: str, found: frozenset[str]) -> tuple[Rule | None, list[Mark]]:
        """The first rule that takes a line for a failure, and its marks. It holds the texts ``found``."""
        ranked, marking = self._candidates(found)
        return self._first(ranked, text), self._marks(marking, text)

    def hint(self, text: str) -> Rule | None:
        """Judge a line by the rules that are too loose to search a whole log with."""
        rule = next((rule for rule in self._hints if self._matches(rule, text)), None)
        return None if rule is None or self._vetoed(rule, text) else rule

    def is_chatter(self, text: str) -> bool:
        return any(self._matches(rule, text) for rule in self._chatter)

    def _matches(self, rule: Rule, text: str) -> bool:
        return has_text(rule, text) and self._patterns[rule](text) is not None

    def _rules_of(self, found: frozenset[str]) -> tuple[list[Rule], list[Rule]]:
        triggered = {rule for text in found for rule in self.by_text.get(text, ())}
        rules = sorted(triggered, key=self._order.__getitem__)
        return [rule for rule in rules if rule.rank], [rule for rule in rules if rule.role]

    def _marks(self, rules: Iterable[Rule], text: str) -> list[Mark]:
        marks = []
        for rule in rules:
            if rule.role and (match := self._patterns[rule](text)):
                marks.append((rule.role, match[match.lastindex] if match.lastindex else ""))
        return marks

    def _first(self, rules: Iterable[Rule], text: str) -> Rule | None:
        for rule in rules:
            if self._patterns[rule](text):
                return None if self._vetoed(rule, text) else rule
        return None

    def _vetoed(self, rule: Rule, text: str) -> bool:
        return any(self._matches(veto, text) for veto in self._vetoes_of[rule])


def _overrules(veto: Rule, rule: Rule) -> bool:
    if veto.role is Role.IGNORE or isinstance(rule, UserRule):
        return veto.role is Role.IGNORE
    if veto.role is Role.CHATTER:
        return rule.rank in _LOOSE
    return rule.weight < WEIGHTS[Rank.FAILURE] or rule.cause is Cause.INFRA
