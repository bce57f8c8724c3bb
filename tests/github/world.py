"""The state of one repository on the loopback GitHub, and the means to set a scene in it."""

import hashlib
import io
import zipfile
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import count
from xml.sax.saxutils import quoteattr

REPOSITORY = "acme/quant"
FORK = "guest/quant"
WEB = f"https://github.example/{REPOSITORY}"
BOT = "github-actions[bot]"


def sha(name):
    return hashlib.sha1(name.encode()).hexdigest()


def junit(**tests):
    """A report of tests in one class. Each has its failure's message, or ``None`` if it passed."""
    cases = (
        f'<testcase classname="tests.test_ops.TestOps" name="{name}" file="tests/test_ops.py" time="1">'
        + (
            f"<failure message={quoteattr(message)}>tests/test_ops.py:12: in {name}</failure>"
            if message
            else ""
        )
        + "</testcase>"
        for name, message in tests.items()
    )
    return f'<testsuites><testsuite name="pytest">{"".join(cases)}</testsuite></testsuites>'


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@dataclass
class WorkflowRun:
    """``fields``, ``jobs`` and ``artifacts`` hold what the API sends."""

    world: "World"
    fields: dict
    jobs: list = field(default_factory=list)
    artifacts: list = field(default_factory=list)

    def job(self, name, conclusion="success", log=None, report=None, steps=None, annotation=None, start=1):
        """It takes 8 minutes from minute ``start``. ``report`` is uploaded as ``junit-NAME``."""
        steps = {"Run tests": conclusion} if steps is None else steps
        number = next(self.world.ids)
        job = {
            "id": number,
            "run_id": self.fields["id"],
            "run_attempt": self.fields["run_attempt"],
            "name": name,
            "status": "completed" if conclusion else "in_progress",
            "conclusion": conclusion,
            "started_at": self._moment(start),
            "completed_at": self._moment(start + 8) if conclusion else None,
            "html_url": f"{self.fields['html_url']}/job/{number}",
            "check_run_url": f"https://github.example/check-runs/{number}",
            "steps": [
                {"name": step, "status": "completed", "conclusion": end} for step, end in steps.items()
            ],
        }
        # The job that was listed as running is the same one when it has ended.
        self.jobs[:] = [each for each in self.jobs if each["name"] != name or each["conclusion"]]
        if annotation:
            self.world.annotations[number] = [{"annotation_level": "failure", "message": annotation}]
        self.jobs.append(job)
        if log is not None:
            self.world.blobs[number] = log.encode()
        if report:
            self.artifact(f"junit-{name}", {"junit.xml": report})
        latest = {each["name"]: each["conclusion"] for each in self.jobs}.values()
        outcome = next((each for each in (None, "failure", "cancelled") if each in latest), "success")
        self.fields |= {"status": "completed" if outcome else "in_progress", "conclusion": outcome}
        return job

    def artifact(self, name, files, **fields):
        content = files if isinstance(files, bytes) else zipped(files)
        # Ids fall, so that nothing can rely on their order.
        number = 10**9 - next(self.world.ids)
        self.world.blobs[number] = content
        artifact = {"id": number, "name": name, "size_in_bytes": len(content), "created_at": self._moment(8)}
        self.artifacts.append(artifact | {"digest": f"sha256:{hashlib.sha256(content).hexdigest()}"} | fields)

    def next_attempt(self, *rerun):
        """As GitHub does, lists the jobs that are not rerun again, with new ids and their old times."""
        kept = [job for job in self.jobs if job["run_attempt"] == self.fields["run_attempt"]]
        self.fields["run_attempt"] += 1
        self.fields["run_started_at"] = self.world.tick()
        for job in kept:
            if job["name"] not in rerun:
                self.jobs.append(
                    job | {"id": next(self.world.ids), "run_attempt": self.fields["run_attempt"]}
                )

    def rerun_all(self):
        """This drops the artifacts of the earlier attempts."""
        self.next_attempt(*(job["name"] for job in self.jobs))
        self.artifacts.clear()

    def _moment(self, minutes):
        return self.fields["run_started_at"] + timedelta(minutes=minutes)


class World:
    def __init__(self):
        self.ids = count(1000)
        self.now = datetime(2027, 1, 1, tzinfo=UTC)
        self.commits = {}
        self.branches = {}
        self.trunk_files = {}
        """The same on all of trunk's commits."""
        self.pulls = {}
        self.pull_files = {}
        self.runs = []
        self.blobs = {}
        self.check_runs = []
        self.annotations = {}
        self.statuses = []
        self.issues = []
        self.comments = []
        self.reruns = []
        self.user = None
        """Whose token it is. A workflow's or an app's is nobody's."""
        self.author = BOT
        self.commit("first", "main")

    def tick(self):
        self.now += timedelta(hours=1)
        return self.now

    def commit(self, name, branch, start="main", files=(), merges=None, date=None):
        parents = [self.branches.get(branch) or self.branches.get(start), self.branches.get(merges)]
        self.commits[sha(name)] = {
            "parents": [*filter(None, parents)],
            "date": date or self.tick(),
            "files": files,
        }
        self.branches[branch] = sha(name)
        return sha(name)

    def ancestry(self, reference):
        """Newest first, with the commits that were merged in."""
        reached = {self.branches.get(reference, reference)}
        for commit in reversed(self.commits):
            if commit in reached:
                reached.update(self.commits[commit]["parents"])
                yield commit

    def test_merge(self, number):
        """Merges a pull request with its target as that is now, and leaves ``base.sha`` as it was."""
        pull, name = self.pulls[number], f"merge {next(self.ids)}"
        pull["merge_commit_sha"] = self.commit(name, name, pull["base"]["ref"], merges=pull["head"]["ref"])

    def enqueue(self, number):
        """Returns the branch on which the merge queue tests the pull request."""
        pull = self.pulls[number]
        branch = f"gh-readonly-queue/{pull['base']['ref']}/pr-{number}-{self.branches[pull['base']['ref']]}"
        self.commit(branch, branch, pull["base"]["ref"], merges=pull["head"]["ref"])
        return branch

    def check_run(self, name, conclusion, app="github-actions", annotations=(), **output):
        """On the tip of the branch ``fix``."""
        number = next(self.ids)
        self.annotations[number] = [{"annotation_level": "failure", "title": each} for each in annotations]
        fields = {"name": name, "conclusion": conclusion, "app": {"slug": app}, "output": output}
        self.check_runs.append({"id": number, "head_sha": self.branches["fix"], **fields})
        return self.check_runs[-1]

    def pull(
        self,
        number,
        branch,
        target="main",
        repository=REPOSITORY,
        labels=(),
        files=("quant/ops.py",),
        **fields,
    ):
        """Opens a pull request for the branch as it is now, or moves it there."""
        self.pulls[number] = {
            "number": number,
            "state": "open",
            "title": "Fix the scale",
            "updated_at": self.now,
            "mergeable": True,
            "labels": [{"name": label} for label in labels],
            "head": {"ref": branch, "sha": self.branches[branch], "repo": {"full_name": repository}},
            "base": {"ref": target, "sha": self.branches[target], "repo": {"full_name": REPOSITORY}},
        } | fields
        self.pull_files[number] = [{"filename": name} for name in files]

    def run(self, branch, event=None, workflow="ci", repository=REPOSITORY, **fields):
        """Starts a workflow on the tip of a branch."""
        number, started = next(self.ids), self.tick()
        defaults = {
            "id": number,
            "workflow_id": int(sha(workflow)[:6], 16),
            "name": workflow.upper(),
            "path": f".github/workflows/{workflow}.yml",
            "event": event or ("push" if branch == "main" else "pull_request"),
            "head_sha": self.branches[branch],
            "head_branch": branch,
            "head_repository": {"full_name": repository},
            "display_title": "Fix the scale",
            "run_attempt": 1,
            "status": "queued",
            "conclusion": None,
            "created_at": started,
            "run_started_at": started,
            "html_url": f"{WEB}/actions/runs/{number}",
            "pull_requests": [],
        }
        self.runs.append(WorkflowRun(self, defaults | fields))
        return self.runs[-1]

    def comment(self, pull, body, author):
        number = next(self.ids)
        comment = {
            "id": number,
            "body": body,
            "user": {"login": author} if author else None,
            "issue_url": f"{WEB}/issues/{pull}",
            "html_url": f"{WEB}/pull/{pull}#issuecomment-{number}",
        }
        self.comments.append(comment)
        return comment
