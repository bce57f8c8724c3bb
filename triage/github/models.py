"""The parts of GitHub's replies that the bot reads. Other fields are ignored."""

from datetime import datetime
from pathlib import PurePosixPath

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
    title: str = ""
    labels: tuple[Label, ...] = ()
    updated_at: datetime | None = None
    merge_commit_sha: str | None = None
    """The newest test merge, which may be newer than the one that a run tested."""
    mergeable: bool | None = None
    """Not in lists, and ``None`` while GitHub works it out."""
    mergeable_state: str = ""

    @property
    def conflicts(self) -> bool:
        return self.mergeable is False or self.mergeable_state == "dirty"

    def has_label(self, name: str) -> bool:
        return any(label.name.casefold() == name.casefold() for label in self.labels)


class File(Struct, frozen=True):
    filename: str
    previous_filename: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """A renamed file has changed under both."""
        return (self.filename, self.previous_filename) if self.previous_filename else (self.filename,)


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
    display_title: str = ""
    path: str = ""
    run_attempt: int = 1
    head_sha: str = ""
    head_branch: str | None = None
    head_repository: Repository | None = None

    @property
    def workflow(self) -> str:
        """The name of its file."""
        return PurePosixPath(self.path).stem or str(self.workflow_id)

    @property
    def is_for_pull(self) -> bool:
        return self.event.startswith("pull_request")

    def is_of(self, repository: Repository | None, branch: str) -> bool:
        """The branch's name is not enough: a fork can have one of the same name."""
        names = [repo and repo.full_name for repo in (self.head_repository, repository)]
        return self.head_branch == branch and names[0] == names[1]


class WorkflowRuns(Struct, frozen=True):
    workflow_runs: list[WorkflowRun]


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

    @property
    def check_run(self) -> int:
        """The id of the check run that Actions makes for each job."""
        ending = self.check_run_url.rpartition("/")[2]
        return int(ending) if ending.isdecimal() else self.id

    @property
    def seconds(self) -> float:
        return (
            (self.completed_at - self.started_at).total_seconds()
            if self.started_at and self.completed_at
            else 0
        )


class Artifact(Struct, frozen=True):
    id: int
    name: str
    size_in_bytes: int = 0
    expired: bool = False
    created_at: datetime | None = None
    digest: str | None = None


class App(Struct, frozen=True):
    slug: str = ""


class Output(Struct, frozen=True):
    title: str | None = None
    summary: str | None = None


class Annotation(Struct, frozen=True):
    annotation_level: str | None = None
    title: str | None = None
    message: str | None = None


class CheckRun(Struct, frozen=True):
    id: int
    name: str
    conclusion: str | None
    html_url: str | None = None
    details_url: str | None = None
    external_id: str | None = None
    app: App | None = None
    output: Output = Output()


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
