"""What the variables of GitLab, Jenkins and Buildkite say about a job."""

import pytest

from qtest.runner.origin.ci import UNNUMBERED, CiJob, read_ci

COMMIT, HEAD, TARGET, FORKED = (digit * 40 for digit in "abcd")


def prefixed(prefix, **variables):
    return {f"{prefix}{name}": value for name, value in variables.items()}


def gitlab(**variables):
    always = {
        "PIPELINE_ID": "90",
        "JOB_NAME": "test 1/2",
        "JOB_URL": "https://ci.example/5",
        "COMMIT_SHA": COMMIT,
    }
    trunk = {"DEFAULT_BRANCH": "develop", "COMMIT_BRANCH": "develop", "PIPELINE_SOURCE": "push"}
    return {"GITLAB_CI": "true"} | prefixed("CI_", **always | trunk | variables)


def jenkins(**variables):
    always = {"BUILD_TAG": "jenkins-quant-3", "BUILD_URL": "https://ci.example/3/", "GIT_COMMIT": COMMIT}
    return {"JENKINS_URL": "https://ci.example/", "STAGE_NAME": "test"} | always | variables


def buildkite(**variables):
    always = {"BUILD_ID": "f62a", "BUILD_URL": "https://ci.example/3", "JOB_ID": "e44f", "LABEL": "test"}
    trunk = {
        "BRANCH": "main",
        "PIPELINE_DEFAULT_BRANCH": "main",
        "PULL_REQUEST": "false",
        "SOURCE": "webhook",
    }
    return {"BUILDKITE": "true"} | prefixed("BUILDKITE_", **always | trunk | {"COMMIT": COMMIT} | variables)


@pytest.mark.parametrize(
    ("variables", "pull_request"),
    [
        (gitlab(), None),
        (gitlab(PIPELINE_SOURCE="schedule"), None),
        (gitlab(PIPELINE_SOURCE="web"), UNNUMBERED),
        (gitlab(COMMIT_BRANCH="main"), UNNUMBERED),
        (gitlab(COMMIT_BRANCH="", COMMIT_REF_NAME="develop", COMMIT_TAG="develop"), UNNUMBERED),
        (gitlab(PIPELINE_SOURCE="parent_pipeline", MERGE_REQUEST_IID="8"), 8),
        (jenkins(BRANCH_NAME="develop", BRANCH_IS_PRIMARY="true"), None),
        (jenkins(GIT_BRANCH="origin/main"), None),
        (jenkins(BRANCH_NAME="feature/main"), UNNUMBERED),
        (jenkins(BRANCH_NAME="main", TAG_NAME="main"), UNNUMBERED),
        (jenkins(), UNNUMBERED),
        (jenkins(BRANCH_NAME="PR-8", CHANGE_ID="8", CHANGE_BRANCH="main"), 8),
        (jenkins(GIT_BRANCH="master", GERRIT_CHANGE_NUMBER="8"), 8),
        (buildkite(), None),
        (buildkite(SOURCE="api"), UNNUMBERED),
        (buildkite(BRANCH="fix"), UNNUMBERED),
        (buildkite(PULL_REQUEST="8"), 8),
    ],
)
def test_only_a_routine_build_of_the_default_branch_is_trunks(variables, pull_request):
    job = read_ci(variables)
    assert (job.pull_request, job.is_trunk, job.commit) == (pull_request, pull_request is None, COMMIT)


@pytest.mark.parametrize(("head", "target", "base"), [(HEAD, TARGET, TARGET), ("", "", FORKED)])
def test_gitlabs_base_is_what_was_merged_in_or_else_the_merge_base(head, target, base):
    names = {"IID": "8", "SOURCE_BRANCH_NAME": "fix", "TARGET_BRANCH_NAME": "release/2"}
    request = prefixed(
        "MERGE_REQUEST_", **names, SOURCE_BRANCH_SHA=head, TARGET_BRANCH_SHA=target, DIFF_BASE_SHA=FORKED
    )
    assert read_ci(gitlab(COMMIT_BRANCH="", **request)) == CiJob(
        in_ci=True,
        run_id="90",
        job="test 1/2",
        url="https://ci.example/5",
        branch="fix",
        pull_request=8,
        trunk_branch="release/2",
        commit=COMMIT,
        head=head,
        base=base,
    )


def test_jenkins_names_the_change_and_its_target():
    job = read_ci(jenkins(BRANCH_NAME="PR-8", CHANGE_ID="8", CHANGE_BRANCH="fix", CHANGE_TARGET="release/2"))
    assert (job.run_id, job.job, job.branch, job.trunk_branch) == (
        "jenkins-quant-3",
        "test",
        "fix",
        "release/2",
    )


def test_buildkites_parallel_jobs_differ_and_their_retries_do_not():
    job = read_ci(buildkite(PARALLEL_JOB="0", PARALLEL_JOB_COUNT="2", RETRY_COUNT="1", COMMIT="HEAD"))
    assert (job.job, job.attempt, job.url, job.commit) == ("test 1/2", 2, "https://ci.example/3#e44f", "")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, CiJob()),
        ({"CI": "false"}, CiJob()),
        ({"TF_BUILD": "True"}, CiJob(in_ci=True)),
        (
            {"CI": "true", "CIRCLE_PULL_REQUEST": "https://git.example/pull/8"},
            CiJob(in_ci=True, pull_request=8),
        ),
    ],
)
def test_other_systems_vouch_for_nothing(variables, expected):
    assert read_ci(variables) == expected
