"""What the loopback GitHub answers. Each function gives only the fields that a scene sets."""

import base64
from dataclasses import dataclass, field
from operator import itemgetter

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


def endpoint(method, path, needs, root="/repos/{owner}/{repo}"):
    """``needs`` is the permission: to read for a GET, and to write for all else."""

    def register(handler):
        ENDPOINTS[Operation(method, root + path)] = handler, needs
        return handler

    return register


def _run(world, run_id):
    return next(run for run in world.runs if run.fields["id"] == int(run_id))


def _commit(world, commit):
    parents, date = world.commits[commit]["parents"], world.commits[commit]["date"]
    return {
        "sha": commit,
        "parents": [{"sha": parent} for parent in parents],
        "commit": {"committer": {"date": date}},
    }


@endpoint("GET", "/user", None, root="")
def user(world):
    return {"login": world.user} if world.user else refusal(403, "Resource not accessible by integration")


@endpoint("GET", "", "contents")
def repository(world):
    return {"full_name": REPOSITORY, "default_branch": "main"}


@endpoint("GET", "/contents/{path}", "contents")
def content(world, path, ref):
    assert ref in world.branches or ref in world.commits
    if path not in world.trunk_files:
        return NOT_FOUND
    encoded = base64.encodebytes(world.trunk_files[path].encode()).decode()
    return {"type": "file", "encoding": "base64", "content": encoded}


@endpoint("GET", "/compare/{basehead}", "contents")
def compare(world, basehead):
    base, head = (list(world.ancestry(side)) for side in basehead.split("..."))
    ahead = [commit for commit in head if commit not in base]
    files = [{"filename": name} for commit in ahead for name in world.commits[commit]["files"]]
    return {
        "merge_base_commit": _commit(world, next(each for each in head if each in base)),
        "files": files[:300],
    }


@endpoint("GET", "/commits", "contents")
def commits(world, sha):
    return Listed([_commit(world, commit) for commit in world.ancestry(sha)])


@endpoint("GET", "/commits/{ref}", "contents")
def commit(world, ref):
    return _commit(world, ref) if ref in world.commits else NOT_FOUND


@endpoint("GET", "/pulls", "pull-requests")
def pulls(world, state, head=None, sort="created", direction="desc"):
    """Whether a pull request can be merged is not in the list."""

    def label(pull):
        return f"{pull['head']['repo']['full_name'].split('/')[0]}:{pull['head']['ref']}"

    found = [each for each in world.pulls.values() if each["state"] == state and head in (None, label(each))]
    found.sort(key=itemgetter("updated_at" if sort == "updated" else "number"), reverse=direction == "desc")
    return Listed([{key: value for key, value in each.items() if key != "mergeable"} for each in found])


@endpoint("GET", "/pulls/{pull_number}", "pull-requests")
def pull(world, pull_number):
    return world.pulls.get(int(pull_number), NOT_FOUND)


@endpoint("GET", "/pulls/{pull_number}/files", "pull-requests")
def files(world, pull_number):
    return Listed(world.pull_files[int(pull_number)][:3000])


@endpoint("GET", "/actions/runs", "actions")
def runs(world, **filters):
    found = [run.fields for run in world.runs if filters.items() <= run.fields.items()]
    return Listed(found[::-1][:1000], "workflow_runs")


@endpoint("GET", "/actions/runs/{run_id}/jobs", "actions")
def jobs(world, run_id, filter="latest"):
    run = _run(world, run_id)
    latest = [job for job in run.jobs if job["run_attempt"] == run.fields["run_attempt"]]
    return Listed(run.jobs if filter == "all" else latest, "jobs")


@endpoint("GET", "/actions/runs/{run_id}/artifacts", "actions")
def artifacts(world, run_id):
    return Listed(_run(world, run_id).artifacts, "artifacts")


@endpoint("GET", "/actions/jobs/{job_id}/logs", "actions")
def log(world, job_id):
    return Stored(int(job_id)) if int(job_id) in world.blobs else refusal(410, "Gone")


@endpoint("GET", "/actions/artifacts/{artifact_id}/{archive_format}", "actions")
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


@endpoint("POST", "/actions/jobs/{job_id}/rerun", "actions")
def rerun_job(world, job_id):
    run = next(run for run in world.runs for job in run.jobs if job["id"] == int(job_id))
    return _rerun(world, run, lambda job: job["id"] == int(job_id))


@endpoint("POST", "/actions/runs/{run_id}/rerun", "actions")
def rerun_whole(world, run_id):
    run = _run(world, run_id)
    world.reruns.append([run.fields["name"]])
    run.rerun_all()
    run.fields |= {"status": "queued", "conclusion": None}
    return Reply(201, {})


@endpoint("POST", "/actions/runs/{run_id}/rerun-failed-jobs", "actions")
def rerun_failed_jobs(world, run_id):
    return _rerun(world, _run(world, run_id), lambda job: job["conclusion"] in ("failure", "cancelled"))


@endpoint("GET", "/commits/{ref}/check-runs", "checks")
def check_runs(world, ref):
    of_jobs = [
        {key: job[key] for key in ("id", "name", "conclusion", "html_url")}
        | {"app": {"slug": "github-actions"}}
        for run in world.runs
        if run.fields["head_sha"] == ref
        for job in run.jobs
    ]
    # The latest of each name, for each app.
    others = {
        (each["name"], str(each.get("app"))): each for each in world.check_runs if each["head_sha"] == ref
    }
    listed = {each["id"]: each for each in (*of_jobs, *others.values())}.values()
    return Listed(
        [each | {"output": _without_annotations(each.get("output", {}))} for each in listed], "check_runs"
    )


def _without_annotations(output):
    return {key: value for key, value in output.items() if key != "annotations"}


@endpoint("GET", "/check-runs/{check_run_id}/annotations", "checks")
def annotations(world, check_run_id):
    return Listed(world.annotations.get(int(check_run_id), []))


@endpoint("POST", "/check-runs", "checks")
def create_check_run(world, body):
    marks = body["output"]["annotations"]
    if len(marks) > 50 or any(len(mark["title"]) > 255 for mark in marks):
        return refusal(422, "Validation Failed")
    world.check_runs.append(body | {"id": next(world.ids)})
    return Reply(201, {"id": world.check_runs[-1]["id"]})


@endpoint("GET", "/commits/{ref}/status", "statuses")
def statuses(world, ref):
    latest = {status["context"].lower(): status for commit, status in world.statuses if commit == ref}
    return Listed(list(latest.values()), "statuses")


@endpoint("POST", "/statuses/{sha}", "statuses")
def create_status(world, sha, body):
    if len(body["description"]) > 140:
        return refusal(422, "Validation Failed")
    world.statuses.append((sha, body))
    return Reply(201, body)


@endpoint("GET", "/issues", "issues")
def issues(world, state, labels):
    return Listed([issue for issue in world.issues if issue["state"] == state and labels in issue["labels"]])


@endpoint("GET", "/issues/{issue_number}/comments", "pull-requests")
def comments(world, issue_number):
    return Listed(
        [comment for comment in world.comments if comment["issue_url"].endswith(f"/{issue_number}")]
    )


def _too_long(body):
    return len(body["body"].encode()) > 65_536 and refusal(422, "Body is too long")


@endpoint("POST", "/issues/{issue_number}/comments", "pull-requests")
def create_comment(world, issue_number, body):
    return _too_long(body) or Reply(
        201, world.comment(issue_number, body["body"], world.user or world.author)
    )


@endpoint("PATCH", "/issues/comments/{comment_id}", "pull-requests")
def edit_comment(world, comment_id, body):
    comment = next(comment for comment in world.comments if comment["id"] == int(comment_id))
    return _too_long(body) or comment.update(body) or comment


@endpoint("DELETE", "/issues/comments/{comment_id}", "pull-requests")
def delete_comment(world, comment_id):
    world.comments[:] = [comment for comment in world.comments if comment["id"] != int(comment_id)]
    return Reply(204)
