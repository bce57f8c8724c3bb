"""The lines, besides its first, that tell an error from another which begins alike."""

import re

from qtest.triage.model.results import Error

_DECISIVE_LINES = 3

PYTEST_STATEMENT = re.compile(r"^> +(\S.*)", re.MULTILINE)
_RAISED_LINE = re.compile(r"^E +(.*)", re.MULTILINE)
_OPERANDS = re.compile(r"^[ \t]*\+ +(?:where|and) .*", re.MULTILINE)
_NOT_MESSAGE = re.compile(
    r"\s*(?:at (?:[\w.$<>/]+ ?\(|.*:\d+)|\+ +(?:where|and) |\.\.\. \d+ more|Use -v+ to)"
)
_CHAINED = re.compile(r"^(?:The above exception was the direct cause|During handling of the above).*", re.M)
_CAUSED_BY = re.compile(r"^(?:Caused by: | ?---> ).*", re.MULTILINE)
_THREAD = re.compile(r"^(Current t|T)hread 0x.*\(most recent call first\):\n((?:  .*\n?)*)", re.MULTILINE)
_FRAME = re.compile(r'([^/\\"]+)", line \S+ in (.*)')
_ONLY_A_STATUS = re.compile(r"returned non-zero exit status|died with <Signals|\.(?:returncode|exit_code)\b")


def _raised(text: str) -> list[str]:
    """The lines of a message, or those that pytest marks as one in its traceback."""
    lines = _RAISED_LINE.findall(text) if PYTEST_STATEMENT.search(text) else text.splitlines()
    return [line.strip() for line in lines if line.strip() and not _NOT_MESSAGE.match(line)]


def lines_after(head: str, text: str) -> list[str]:
    """What follows the first line of an error in its message, or at the end of its traceback."""
    lines = _raised(_CHAINED.split(text)[-1])
    starts = [index for index, line in enumerate(lines) if line.endswith(head) or head.endswith(f" {line}")]
    return lines[starts[0] + 1 :] if starts else []


def operands(error: Error) -> list[str]:
    """pytest's account of the values in a failed ``assert``."""
    return _OPERANDS.findall(error.message)


def causes(error: Error, output: str) -> list[str]:
    """What lies behind an error that only passes it on: a chained exception, a crash, a failed subprocess."""
    found = [line for part in _CHAINED.split(error.detail)[:-1] for line in _raised(part)[-1:]]
    found += _CAUSED_BY.findall(error.detail)
    if threads := dict(_THREAD.findall(error.detail)):
        # After a timeout no thread is the current one, and the main thread is listed last.
        frames = _FRAME.findall(threads.get("Current t") or threads.get("T", ""))
        found += [f"{function} in {file}" for file, function in frames[:_DECISIVE_LINES]]
    if _ONLY_A_STATUS.search(error.message):
        found += [*operands(error), *output.strip().splitlines()[-_DECISIVE_LINES:]]
    return found
