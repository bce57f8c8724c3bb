import re
from collections import Counter

import pytest

from qtest.triage.config import Config
from qtest.triage.errors import InputError
from qtest.triage.logs.lines import text_of
from qtest.triage.logs.rules import Rank, Role, builtin_rules, has_text, spellings
from qtest.triage.logs.scanner import Scanner

SCANNER = Scanner()
EXIT = "##[error]Process completed with exit code 1."


@pytest.mark.parametrize("rule", builtin_rules(), ids=lambda rule: rule.name)
def test_each_rule_wins_its_examples(rule):
    assert rule.examples
    assert rule.rank or rule.role
    for example in rule.examples:
        text = text_of(example.encode())
        found = frozenset(literal for literal in SCANNER.by_text if literal in f"\n{example}\n")
        says, marks = SCANNER.read(text, found)
        assert has_text(spellings(rule), example)
        if rule.role in (Role.CHATTER, Role.NOISE, Role.IGNORE):
            assert re.search(rule.pattern, text)
            assert (says, SCANNER.hint(text)) == (None, None)
        elif rule.rank in (Rank.HINT, Rank.GUESS):
            assert (says, SCANNER.hint(text)) == (None, rule)
        else:
            assert not rule.rank or says == rule
            assert not rule.role or rule.role in dict(marks)


def test_names_are_unique():
    assert [name for name, count in Counter(rule.name for rule in builtin_rules()).items() if count > 1] == []


def test_no_built_in_rule_makes_every_line_a_candidate():
    assert "\n" not in SCANNER.by_text


@pytest.mark.parametrize("matcher", [{"text": ["drifted"]}, {"pattern": r"scale \w+ by \d"}])
def test_a_user_rule_outranks_ours(read, matcher):
    config = Config(rules=({"name": "drift", "cause": "test", **matcher},))
    best = read(f"scale drifted by 3\na.c:1:1: error: bad\n{EXIT}", config=config).best
    assert (best.line, best.rule, best.cause) == (1, "drift", "test")


def test_a_user_rule_can_ignore_a_line(read):
    config = Config(rules=({"name": "probe", "text": ["probe.c"], "role": "ignore"},))
    assert read("probe.c:1:1: error: bad\n", config=config).best is None


def test_a_user_rule_cannot_call_a_real_failure_infra(read):
    config = Config(rules=({"name": "licence", "text": ["licence server down"], "cause": "infra"},))
    assert read(f"licence server down\n{EXIT}", config=config).best.cause == "infra"
    assert read(f"a.c:1:1: error: bad\nlicence server down\n{EXIT}", config=config).best.cause == "build"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"name": "x", "pattern": "(a"}, "rule 'x': its pattern is not valid"),
        ({"name": "x"}, "matches every line"),
        ({"name": "x", "pattern": "a*"}, "matches every line"),
        ({"name": "x", "text": ["a"], "couse": "test"}, "rule 1: .*couse"),
        ({"name": "x", "text": ["a"], "cause": "flaky"}, "rule 1: .*flaky"),
        ({"name": "x", "text": [""]}, "rule 1: .*length"),
        ({"pattern": "a"}, "rule 1: .*name"),
        ({"name": "x", "text": ["boom"], "examples": ["bang"]}, "does not match its example 'bang'"),
        ({"name": "x", "pattern": "(a|aa)+$"}, "rule 'x': its pattern ran for over"),
    ],
)
def test_a_bad_user_rule_is_refused_by_name(read, table, message):
    with pytest.raises(InputError, match=f"qtest.toml: .*{message}"):
        read("a" * 200 + "!\n", config=Config(rules=(table,)))
