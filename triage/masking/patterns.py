"""Secrets that are known by their shape, or by the name that introduces them."""

import re
from functools import lru_cache
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick, Implementation

MASK = "***"
_TAGGED = re.compile(r"\*\*\*[\da-f]{8}\*\*\*")


def tagged(digest: bytes) -> str:
    """A mask that tells its secret from others, and that masking again leaves as it is."""
    return f"{MASK}{digest[:4].hex()}{MASK}"


class Rule(NamedTuple):
    """``pattern`` matches a secret, after an optional group ``keep`` that only introduces it.

    It runs only on a line that holds one of ``hints`` (in lower case), which spares most text every regex.
    """

    hints: tuple[str, ...]
    pattern: str


def _rule(hints: str, secret: str, after: str = "") -> Rule:
    return Rule(tuple(hints.split()), f"(?P<keep>{after})(?P<secret>{secret})")


_PASSWORD = "password|passwd|passphrase|(?<=_)pass|(?<=_)pwd"
_KEY_KINDS = ("api", "access", "account", "auth", "deploy", "encryption", "private", "secret", "signing")
_KEY = f"(?:{'|'.join(_KEY_KINDS)})[_-]?key"
# A language model's tokens are no secrets, and may be all that tells two errors apart.
_MODEL_TOKENS = "pad eos bos unk sep cls mask max next stop start end new"
_TOKEN = "token" + "".join(rf"(?<!\b{kind}_token)(?<!_{kind}_token)" for kind in _MODEL_TOKENS.split())
_CREDENTIALS = f"{_PASSWORD}|secret|credentials?|{_KEY}"
NAMES = f"{_CREDENTIALS}|{_TOKEN}"
"""How the names of secrets end. Letter case does not count."""
_NAME_HINTS = "token secret passw passphrase _pass pwd credential " + " ".join(
    f"{kind}{joint}key" for kind in _KEY_KINDS for joint in ("", "_", "-")
)

_START = r"(?<![A-Za-z0-9_-])"
# A plain word after a space continues a sentence, and may be all that tells two errors apart.
_SPACE = r" (?![A-Z]?[a-z]{1,20}[.,;]?(?:\s|$))"
# What stands between a name and its value in a dict, JSON within JSON, a hash, an assignment or a pair.
_IS = r"""(?:\\?["']\]?)?(?: ?: ?(?:str|bytes) ?=|[ \t]{0,16}(?:=>|:=|[:=]))[ \t]{0,16}"""
_PAIRED = r"""["'], ?(?=b?["'][^"'\n]{4,200}["']\))"""
_OPEN = r"""b?\\?["']"""
_QUOTED = (
    r"""(?<=\\")[^"\n]{4,}?(?=\\")"""
    r"""|(?<=")(?<!\\")(?:[^"\\\n]|\\.){4,}+(?="|$)|(?<=')(?:[^'\\\n]|\\.){4,}+(?='|$)"""
)
_BARE = r"""[^\s"'&]{3,}[^\s"'&\]),;]"""
_CODE = r"(?:str|bytes|bool|null|None|[Tt]rue|[Ff]alse|\w*Str(?:ing)?|string|\w+\[.*)[,;]?$|[$<{*|>]"

_KEY_MARK = "key-----"
_PRIVATE_KEY = re.compile(
    r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----)(.*?)(?=-----END |\Z)", re.DOTALL
)

_RULES = (
    # The rest of a private key whose first line was cut off.
    _rule(_KEY_MARK, r"[A-Za-z0-9+/]{60,}=*"),
    _rule("ghp_ gho_ ghu_ ghs_ ghr_", r"gh[pousr]_(?:\d+_eyJ[\w.-]+|\w{1,40}\.\.\.\w*|[A-Za-z0-9]{20,})"),
    _rule("github_pat_", r"github_pat_(?:\w{1,40}\.\.\.\w*|\w{20,})"),
    _rule("akia asia", r"(?<![A-Z0-9])A[KS]IA[A-Z0-9]{16}(?![A-Z0-9])"),
    _rule("aiza", _START + r"AIza[\w-]{35}"),
    _rule("xox", _START + r"xox[a-z]-[\w-]{10,}"),
    _rule("hooks.slack.com", r"[\w/]{20,}", after=r"hooks\.slack\.com/services/"),
    _rule("glpat- pypi-ag dckr_pat_", r"(?:glpat-|pypi-Ag|dckr_pat_)[\w-]{20,}"),
    _rule("hf_ npm_ k_live_", r"(?<![^\W_])(?:(?:hf|npm)_[A-Za-z0-9]{30,}|[rs]k_live_[A-Za-z0-9]{16,})"),
    _rule("sk-", r"(?<![^\W_])sk-[\w-]{32,}"),
    _rule("eyj", r"(?<![^\W_])eyJ[\w-]{8,512}+\.[\w-]{8,}+\.[\w-]*"),
    # A URL that was taken for a path has lost one of its slashes.
    _rule(":/", r"[^\s/]{1,512}(?=@)", after=r"(?:://|(?<=\w\w):/)[^\s/:@]{0,256}:"),
    _rule("://", r"[\w-]{20,512}(?=@)", after="://"),
    _rule("sig= signature=", _BARE, after=r"(?i:[?&;](?:sig|(?:x-\w{1,8}-)?signature)=)"),
    _rule(
        "authorization",
        r"""[^\s"'&\\]{8,}""",
        after=rf"(?i:authorization(?:{_IS}|{_PAIRED})(?:{_OPEN})?(?:basic|bearer|token) {{1,4}})",
    ),
    _rule("bearer", r"[\w.~+/=-]{20,}", after="(?i:bearer) "),
    # A quoted value is secret whatever it looks like, except after the "unexpected token" of a parser.
    _rule(_NAME_HINTS, _QUOTED, after=rf"(?i:{NAMES})(?<![a-z] token)(?:{_IS}|{_PAIRED}){_OPEN}"),
    _rule(_NAME_HINTS, r"[^<\n]{4,}(?=</)", after=rf"<[\w-]{{0,32}}?(?i:{NAMES})>"),
    # So is a bare one, of an environment variable, an option, a query or a password.
    _rule(
        _NAME_HINTS,
        rf"{_QUOTED}|(?![$<]){_BARE}",
        after=rf"""(?:(?i:{NAMES})(?<=[A-Z]{{2}})(?:=|:{_SPACE})|--[\w-]{{0,32}}?(?i:{NAMES})(?:=|{_SPACE})"""
        rf"""|[?&][\w-]{{0,32}}?(?i:{NAMES})=|(?i:{_PASSWORD}|;pwd)=)["']?""",
    ),
    # A line of YAML or of a header. pytest may have put its "E" before it.
    _rule(
        _NAME_HINTS,
        rf"(?!{_CODE})[^\s\"']{{4,}}(?: [^\s=#]+){{0,8}}(?=\s*(?:#.*)?$)",
        after=rf"^E?[ \t>+-]{{0,64}}+[\w.-]{{0,48}}?"
        rf"(?i:{_CREDENTIALS}|(?<=[a-z][_-]){_TOKEN})(?<=[a-z]): {{1,16}}",
    ),
    # Elsewhere `token = tokens[0]` is code, so the value has to hold a digit and a letter.
    _rule(
        _NAME_HINTS,
        r"(?=[A-Za-z_+/.!@#%-]{0,64}\d)(?=[\d_+/.!@#%-]{0,64}[A-Za-z])[\w+/.!@#%-]{8,}+(?![(\[])=*",
        after=rf"(?i:{NAMES}){_IS}",
    ),
)
_HINTS = sorted({hint for rule in _RULES for hint in rule.hints})
_HINT_FINDER = BytesAhoCorasick([hint.encode() for hint in _HINTS], implementation=Implementation.DFA)


@lru_cache(maxsize=256)
def _patterns_for(hints: frozenset[str]) -> list[re.Pattern[str]]:
    """Compiled on first use: most commands meet no hint at all."""
    return [re.compile(rule.pattern) for rule in _RULES if not hints.isdisjoint(rule.hints)]


def mask_patterns(text: str) -> str:
    if "PRIVATE KEY" in text:
        text = _PRIVATE_KEY.sub(_mask_key, text)
    hints = _hints_by_line(text)
    if not hints:
        return text
    lines = text.split("\n")
    if any(_KEY_MARK in own for own in hints.values()):  # The rest of that key may be on any line.
        hints = {number: {_KEY_MARK, *hints.get(number, ())} for number in range(len(lines))}
    for number, own in hints.items():
        for pattern in _patterns_for(frozenset(own)):
            lines[number] = pattern.sub(_mask_secret, lines[number])
    return "\n".join(lines)


def _hints_by_line(text: str) -> dict[int, set[str]]:
    """For the lines that hold any."""
    lowered = text.encode(errors="replace").lower()
    hints: dict[int, set[str]] = {}
    number = counted = 0
    for index, _, end in _HINT_FINDER.find_matches_as_indexes(lowered, overlapping=True):
        number, counted = number + lowered.count(b"\n", counted, end), end
        hints.setdefault(number, set()).add(_HINTS[index])
    return hints


def _mask_secret(found: re.Match[str]) -> str:
    return found[0] if _TAGGED.match(found["secret"]) else found["keep"] + MASK


def _mask_key(found: re.Match[str]) -> str:
    """Line by line, so that the lines of a log keep their numbers."""
    return found[1] + re.sub(r"[^\r\n]+", MASK, found[2])
