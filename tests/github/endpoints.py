"""What the loopback GitHub answers. Each function gives only the fields that a scene sets."""

import base64
from dataclasses import dataclass, field

from tests.github.openapi import Operation
from tests.github.world import REPOSITORY

ENDPOINTS = {}


@dataclass
class Reply:
    status: int = 200
    body: object = None
    headers: dict = field(default_factory=dict)


@dataclass
class Listed:
    """To be cut into pages, and put under ``key`` in an object if there is one."""

    items: list
    key: str = ""


@dataclass
class Stored:
    """A redirect to the storage host."""

    blob: int


def refusal(status, message):
    return Reply(status, {"message": message})


NOT_FOUND = refusal(404, "Not Found")


def endpoint(method, path, root="/repos/{owner}/{repo}"):
    return lambda handler: ENDPOINTS.setdefault(Operation(method, root + path), handler)


def _run(world, run_id):
    return next(run for run in world.runs if run.fields["id"] == int(run_id))


def _commit(world, commit):
    parent, date = world.commits[commit]["parent"], world.commits[commit]["date"]
    return {
        "sha": commit,
        "parents": [{"sha": parent}] if parent else [],
        "commit": {"committer": {"date": date}},
    }


@endpoint("GET", "/user", root="")
def user(world):
    return {"login": world.user} if world.user else refusal(403, "Resource not accessible by integration")


@endpoint("GET", "")
def repository(world):
    return {"full_name": REPOSITORY, "default_branch": "main"}


@endpoint("GET", "/contents/{path}")
def content(world, path, ref):
    assert ref == "main"
    if path not in world.trunk_files:
        return NOT_FOUND
    encoded = base64.encodebytes(world.trunk_files[path].encode()).decode()
    return {"type": "file", "encoding": "base64", "content": encoded}


@endpoint("GET", "/compare/{basehead}")
def compare(world, basehead):
    base, head = (list(world.ancestry(side)) for side in basehead.split("..."))
    ahead = [commit for commit in head if commit not in base]
    files = [{"filename": name} for commit in ahead for name in world.commits[commit]["files"]]
    return {"merge_base_commit": _commit(world, head[len(ahead)]), "files": files}


@endpoint("GET", "/commits")
def commits(world, sha):
    return Listed([_commit(world, commit) for commit in world.ancestry(sha)])


@endpoint("GET", "/pulls")
def pulls(world, state, head=None):
    def label(pull):
        return f"{pull['head']['repo']['full_name'].split('/')[0]}:{pull['head']['ref']}"

    return Listed(
        [each for each in world.pulls.values() if each["state"] == state and head in (None, label(each))]
    )


@endpoint("GET", "/pulls/{pull_number}")
def pull(world, pull_number):
    return world.pulls.get(int(pull_number), NOT_FOUND)


@endpoint("GET", "/pulls/{pull_number}/files")
def files(world, pull_number):
    return Listed(world.pull_files[int(pull_number)])


@endpoint("GET", "/actions/runs")
def runs(world, head_sha):
    return Listed(
        [run.fields for run in world.runs if run.fields["head_sha"] == head_sha][::-1], "workflow_runs"
    )


@endpoint("GET", "/actions/runs/{run_id}/jobs")
def jobs(world, run_id, filter="latest"):
    run = _run(world, run_id)
    latest = [job for job in run.jobs if job["run_attempt"] == run.fields["run_attempt"]]
    return Listed(run.jobs if filter == "all" else latest, "jobs")


@endpoint("GET", "/actions/runs/{run_id}/artifacts")
def artifacts(world, run_id):
    return Listed(_run(world, run_id).artifacts, "artifacts")


@endpoint("GET", "/actions/jobs/{job_id}/logs")
def log(world, job_id):
    return Stored(int(job_id)) if int(job_id) in world.blobs else refusal(410, "Gone")


@endpoint("GET", "/actions/artifacts/{artifact_id}/{archive_format}")
def artifact(world, artifact_id, archive_format):
    assert archive_format == "zip"
    return log(world, artifact_id)


def _rerun(world, run, chosen):
    if run.fields["status"] != "completed":
        return refusal(403, "This workflow is already running")
    latest = [job for job in run.jobs if job["run_attempt"] == run.fields["run_attempt"]]
    if not (names := [job["name"] for job in latest if chosen(job)]):
        return refusal(403, "Only jobs from the current attempt can be re-run")
    world.reruns.append(names)
    run.next_attempt(*names)
    run.fields |= {"status": "queued", "conclusion": None}
    return Reply(201, {})


@endpoint("POST", "/actions/jobs/{job_id}/rerun")
def rerun_job(world, job_id):
    run = next(run for run in world.runs for job in run.jobs if job["id"] == int(job_id))
    return _rerun(world, run, lambda job: job["id"] == int(job_id))


@endpoint("POST", "/actions/runs/{run_id}/rerun-failed-jobs")
def rerun_failed_jobs(world, run_id):
    return _rerun(world, _run(world, run_id), lambda job: job["conclusion"] in ("failure", "cancelled"))


@endpoint("GET", "/commits/{ref}/check-runs")
def check_runs(world, ref):
    of_jobs = [
        {key: job[key] for key in ("id", "name", "conclusion", "html_url")}
        | {"app": {"slug": "github-actions"}}
        for run in world.runs
        if run.fields["head_sha"] == ref
        for job in run.jobs
    ]
    others = {check["name"]: check for check in world.check_runs if check["head_sha"] == ref}
    return Listed(of_jobs + [check | {"output": {}} for check in others.values()], "check_runs")


@endpoint("POST", "/check-runs")
def create_check_run(world, body):
    world.check_runs.append(body | {"id": next(world.ids)})
    return Reply(201, {"id": world.check_runs[-1]["id"]})


@endpoint("GET", "/commits/{ref}/status")
def statuses(world, ref):
    latest = {status["context"].lower(): status for commit, status in world.statuses if commit == ref}
    return Listed(list(latest.values()), "statuses")


@endpoint("POST", "/statuses/{sha}")
def create_status(world, sha, body):
    world.statuses.append((sha, body))
    return Reply(201, body)


@endpoint("GET", "/issues")
def issues(world, state, labels):
    return Listed([issue for issue in world.issues if issue["state"] == state and labels in issue["labels"]])


@endpoint("GET", "/issues/{issue_number}/comments")
def comments(world, issue_number):
    return Listed(
        [comment for comment in world.comments if comment["issue_url"].endswith(f"/{issue_number}")]
    )


def _too_long(body):
    return len(body["body"].encode()) > 65_536 and refusal(422, "Body is too long")


@endpoint("POST", "/issues/{issue_number}/comments")
def create_comment(world, issue_number, body):
    return _too_long(body) or Reply(
        201, world.comment(issue_number, body["body"], world.user or world.author)
    )


@endpoint("PATCH", "/issues/comments/{comment_id}")
def edit_comment(world, comment_id, body):
    comment = next(comment for comment in world.comments if comment["id"] == int(comment_id))
    return _too_long(body) or comment.update(body) or comment


@endpoint("DELETE", "/issues/comments/{comment_id}")
def delete_comment(world, comment_id):
    world.comments[:] = [comment for comment in world.comments if comment["id"] != int(comment_id)]
    return Reply(204)
