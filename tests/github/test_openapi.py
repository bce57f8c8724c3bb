"""The checks against GitHub's description can fail."""

import pytest
from jsonschema import ValidationError

from tests.github.openapi import Operation

JOBS = Operation("GET", "/repos/{owner}/{repo}/actions/runs/{run_id}/jobs")
STATUS = Operation("POST", "/repos/{owner}/{repo}/statuses/{sha}")


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda: JOBS.check_request({"filter": "every"}, None), ValidationError),
        (lambda: JOBS.check_request({"attempt": "1"}, None), KeyError),
        (lambda: JOBS.reply(200, {"jobs": [{"conclusion": "passed"}]}), ValidationError),
        (lambda: JOBS.reply(200, {"jobs": [{"attempt": 1}]}), KeyError),
        (lambda: JOBS.reply(201, {}), KeyError),
        (lambda: STATUS.check_request({}, {"state": "rerun"}), ValidationError),
        (lambda: STATUS.check_request({}, {"state": "success", "url": ""}), AssertionError),
        (lambda: STATUS.check_request({}, None), AssertionError),
    ],
)
def test_what_github_does_not_describe_is_refused(mistake, error):
    with pytest.raises(error):
        mistake()
