"""Keeps exactly one comment of the bot's on a pull request."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from qtest.triage.github.api import Api
from qtest.triage.github.client import TRIES
from qtest.triage.github.errors import ApiError, NoAnswer
from qtest.triage.github.models import Comment
from qtest.triage.github.settings import Settings
from qtest.triage.model.report import Report, Status
from qtest.triage.render import markdown
from qtest.triage.render.markdown_text import code
from qtest.triage.wording import count

WORKFLOW_LOGIN = "github-actions[bot]"

# Only at the very end, where no text from a log or a test can stand.
_MARKER = re.compile(
    r"(?:<!-- qtest-state (?P<state>[^<>]*) -->\s*)?<!-- qtest-bot revisions=(?P<revisions>\d{1,9}) -->\s*\Z"
)
_FOOTER_BYTES = 1000


class State(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a visit leaves in the comment for the next one, which starts on a new machine."""

    commit: str = ""
    base: str = ""
    final: Status | None = None
    """``None`` while the verdict waits for something."""
    awaits_trunk: bool = False
    fingerprint: str = ""
    """Of all that a large change's final verdict rests on."""


@dataclass(frozen=True)
class Draft:
    """A comment, but for the number of its revisions."""

    text: str
    opt_out_label: str
    state: State

    @classmethod
    def of(cls, report: Report, banners: Sequence[str], settings: Settings, state: State) -> "Draft":
        limit = markdown.COMMENT_BYTES - _FOOTER_BYTES
        return cls(markdown.render(report, banners=banners, limit=limit), settings.opt_out_label, state)

    def body(self, revisions: int = 0) -> str:
        return (
            f"{self.text}\n---\n<sub>qtest keeps this comment current and has revised it "
            f"{count(revisions, 'time')}. The label {code(self.opt_out_label, 50)} opts out.</sub>\n\n"
            f"<!-- qtest-state {msgspec.json.encode(self.state).decode()} -->\n"
            f"<!-- qtest-bot revisions={revisions} -->"
        )


class Thread:
    """The comments of one pull request. The bot's are those with both its marker and its login."""

    def __init__(self, api: Api, pull: int, login: str) -> None:
        self._api = api
        self._pull = pull
        self._login = login
        self._existing = self._own()

    @property
    def state(self) -> State:
        marker = _MARKER.search(self._existing[0].body) if self._existing else None
        try:
            return msgspec.json.decode((marker and marker["state"]) or "{}", type=State)
        except msgspec.DecodeError:
            return State()  # Somebody has edited the comment.

    def was_revised(self) -> bool:
        """Looks again: another visit may have written meanwhile, and have seen more than this one."""
        before, self._existing = self._existing, self._own()
        return before != self._existing

    def publish(self, draft: Draft) -> tuple[Comment, str]:
        """Returns the comment, and whether it was ``created``, ``updated`` or ``unchanged``."""
        comment, *duplicates = self._existing or self._create(draft.body())
        for duplicate in duplicates:
            self._delete(duplicate)
        revisions = _revisions(comment) or 0
        if comment.body.split() == draft.body(revisions).split():
            return comment, "unchanged" if self._existing else "created"
        self._api.edit_comment(comment.id, draft.body(revisions + 1))
        return comment, "updated"

    def _own(self) -> list[Comment]:
        """Oldest first."""
        return [
            comment
            for comment in self._api.comments(self._pull)
            if comment.user
            and comment.user.login.casefold() == self._login.casefold()
            and _revisions(comment) is not None
        ]

    def _create(self, body: str, tries_made: int = 1) -> list[Comment]:
        """Post, then look again: another run may have posted too, or a POST without an answer arrived."""
        try:
            created = self._api.create_comment(self._pull, body)
        except NoAnswer:
            if tries_made == TRIES:
                raise
            self._api.client.back_off(tries_made)
            return self._own() or self._create(body, tries_made + 1)
        if created.user:
            self._login = created.user.login  # An app's token cannot ask whose it is.
        return self._own() or [created]

    def _delete(self, comment: Comment) -> None:
        try:
            self._api.delete_comment(comment.id)
        except ApiError as error:
            if error.status != 404:  # The other run has tidied up already.
                raise


def _revisions(comment: Comment) -> int | None:
    marker = _MARKER.search(comment.body)
    return int(marker["revisions"]) if marker else None
