"""Hides tokens and credentials in text that is about to be shown or stored.

GitHub masks the secrets that it knows in logs, but not in artifacts, and not those that a job derived.
"""

import re
from typing import NamedTuple

MASK = "***"


class Rule(NamedTuple):
    """``pattern`` matches a secret, after an optional group ``keep`` that only introduces it.

    It runs only on text that holds one of ``hints`` (in lower case), which spares most text every regex.
    """

    hints: tuple[str, ...]
    pattern: re.Pattern[str]


def _rule(hints: str, secret: str, after: str = "") -> Rule:
    return Rule(tuple(hints.split()), re.compile(f"(?P<keep>{after})(?:{secret})"))


_START = r"(?<![A-Za-z0-9_-])"
_NAMES = "token|secret|password|passwd|passphrase|credentials?|(?:api|access|account|private|secret)[_-]?key"
# A plain word after a space continues a sentence, and may be all that tells two errors apart.
_SPACE = r" (?![A-Z]?[a-z]{1,20}[.,;]?(?:\s|$))"
_QUOTED = r"""(?<=")[^"\n]{4,}(?=")|(?<=')[^'\n]{4,}(?=')"""
_BARE = r"""[^\s"'&]"""

_PRIVATE_KEY = re.compile(
    r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----)(.*?)(?=-----END |\Z)", re.DOTALL
)

_RULES = (
    # The rest of a private key whose first line was cut off.
    _rule("key-----", r"[A-Za-z0-9+/]{60,}=*"),
    _rule("ghp_ gho_ ghu_ ghs_ ghr_", r"gh[pousr]_(?:\d+_eyJ[\w.-]+|[A-Za-z0-9]{20,})"),
    _rule("github_pat_", r"github_pat_\w{20,}"),
    _rule("akia asia", r"(?<![A-Z0-9])A[KS]IA[A-Z0-9]{16}(?![A-Z0-9])"),
    _rule("aiza", _START + r"AIza[\w-]{35}"),
    _rule("xox", _START + r"xox[a-z]-[\w-]{10,}"),
    _rule("hooks.slack.com", r"[\w/]{20,}", after=r"hooks\.slack\.com/services/"),
    _rule("glpat- pypi-ag dckr_pat_", _START + r"(?:glpat-|pypi-Ag|dckr_pat_)[\w-]{20,}"),
    _rule("hf_ npm_ k_live_", _START + r"(?:(?:hf|npm)_[A-Za-z0-9]{30,}|[rs]k_live_[A-Za-z0-9]{16,})"),
    _rule("sk-", _START + r"sk-[\w-]{32,}"),
    _rule("eyj", _START + r"eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*"),
    _rule("://", r"[^\s/]{1,512}(?=@)", after=r"://[^\s/:@]{0,256}:"),
    _rule("://", r"[\w-]{20,512}(?=@)", after="://"),
    _rule("sig= signature=", _BARE + "{8,}", after=r"(?i:[?&;](?:sig|(?:x-\w{1,8}-)?signature)=)"),
    _rule(
        "authorization",
        _BARE + "{8,}",
        after=r"""(?i:authorization["']?\s{0,4}[:=]\s{0,4}["']?(?:basic|bearer|token) {1,4})""",
    ),
    _rule("bearer", r"[\w.~+/=-]{20,}", after="(?i:bearer) "),
    # Environment variables, options and passwords are secret whatever their value looks like.
    _rule(
        "token secret pass credential key",
        rf"{_QUOTED}|(?!\$){_BARE}{{4,}}",
        after=rf"""(?:(?:{_NAMES.upper()})(?:=|:{_SPACE})|--(?:{_NAMES})(?:=|{_SPACE})|(?i:passw(?:or)?d)=)["']?""",
    ),
    _rule("passw", _QUOTED, after=r"""(?i:passw(?:or)?d)["']? ?[:=] ?["']"""),
    # Elsewhere `token = tokens[0]` is code, so the value has to be long and to hold a digit.
    _rule(
        "token secret pass credential key",
        r"(?=[A-Za-z_+/.-]{0,64}\d)[\w+/.-]{12,}+(?![(\[])=*",
        after=rf"""(?i:{_NAMES})["']? ?[:=] ?["']?""",
    ),
)
_HINTS = {hint for rule in _RULES for hint in rule.hints}


def mask(text: str) -> str:
    """Replace each secret by ``***``. Mask before cutting text short: half a token is not recognised."""
    if "PRIVATE KEY" in text:
        text = _PRIVATE_KEY.sub(_mask_key, text)
    lowered = text.lower()
    found = set(filter(lowered.__contains__, _HINTS))
    for hints, pattern in _RULES if found else ():
        if not found.isdisjoint(hints):
            text = pattern.sub(rf"\g<keep>{MASK}", text)
    return text


def _mask_key(found: re.Match[str]) -> str:
    """Line by line, so that the lines of a log keep their numbers."""
    return found[1] + re.sub(r"[^\r\n]+", MASK, found[2])
