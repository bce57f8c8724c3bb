"""The parts of GitHub's replies that the bot reads. Other fields are ignored."""

from datetime import datetime

from msgspec import Struct


class User(Struct, frozen=True):
    login: str


class Repository(Struct, frozen=True):
    full_name: str
    default_branch: str = ""


class Label(Struct, frozen=True):
    name: str


class Branch(Struct, frozen=True):
    ref: str
    sha: str
    repo: Repository | None = None
    """``None`` once a fork is deleted."""


class Pull(Struct, frozen=True):
    number: int
    head: Branch
    base: Branch
    state: str = "open"
    labels: tuple[Label, ...] = ()

    def has_label(self, name: str) -> bool:
        return any(label.name.casefold() == name.casefold() for label in self.labels)


class File(Struct, frozen=True):
    filename: str
    previous_filename: str | None = None


class Sha(Struct, frozen=True):
    sha: str


class Signature(Struct, frozen=True):
    date: datetime | None = None


class CommitDetails(Struct, frozen=True):
    committer: Signature | None = None


class Commit(Struct, frozen=True):
    sha: str
    parents: tuple[Sha, ...] = ()
    commit: CommitDetails = CommitDetails()

    def is_after(self, moment: datetime | None) -> bool:
        return bool(moment and self.time and self.time > moment)

    @property
    def time(self) -> datetime | None:
        return self.commit.committer.date if self.commit.committer else None


class Comparison(Struct, frozen=True):
    merge_base_commit: Commit
    files: tuple[File, ...] = ()


class Content(Struct, frozen=True):
    encoding: str
    content: str


class WorkflowRun(Struct, frozen=True):
    id: int
    workflow_id: int
    event: str
    status: str | None
    conclusion: str | None
    created_at: datetime
    html_url: str = ""
    name: str | None = None
    path: str = ""
    run_attempt: int = 1
    head_branch: str | None = None
    head_repository: Repository | None = None

    def is_of(self, repository: Repository | None, branch: str) -> bool:
        """The branch's name is not enough: a fork can have one of the same name."""
        names = [repo and repo.full_name for repo in (self.head_repository, repository)]
        return self.head_branch == branch and names[0] == names[1]


class Step(Struct, frozen=True):
    name: str
    conclusion: str | None = None


class WorkflowJob(Struct, frozen=True):
    id: int
    name: str
    conclusion: str | None
    run_attempt: int = 1
    html_url: str | None = None
    check_run_url: str = ""
    started_at: datetime | None = None
    completed_at: datetime | None = None
    steps: tuple[Step, ...] = ()


class Artifact(Struct, frozen=True):
    id: int
    name: str
    size_in_bytes: int = 0
    expired: bool = False
    created_at: datetime | None = None
    digest: str | None = None


class App(Struct, frozen=True):
    slug: str = ""


class CheckRun(Struct, frozen=True):
    id: int
    name: str
    conclusion: str | None
    html_url: str | None = None
    details_url: str | None = None
    external_id: str | None = None
    app: App | None = None


class CommitStatus(Struct, frozen=True):
    context: str
    state: str
    description: str | None = None
    target_url: str | None = None


class Issue(Struct, frozen=True):
    title: str
    html_url: str
    pull_request: dict[str, object] | None = None


class Comment(Struct, frozen=True):
    id: int
    user: User | None
    body: str = ""
    html_url: str = ""
