import pytest

EXIT = "##[error]Process completed with exit code 1.\n"
DNS = "curl: (6) Could not resolve host: files.test.org\n"
NO_PYTHON = "C:\\actions-runner\\_work\\_temp\\77aa.sh: line 2: python3: command not found\n"
RESET_IN_TEST = """\
Jan 02 03:04:05 Traceback (most recent call last):
Jan 02 03:04:05   File "/opt/conda/lib/python3.11/multiprocessing/connection.py", line 379, in _recv
Jan 02 03:04:05     chunk = read(handle, remaining)
Jan 02 03:04:05 ConnectionResetError: [Errno 104] Connection reset by peer
"""
NO_VERSION = "ERROR: Could not find a version that satisfies the requirement six (from versions: none)\n"


def pip_retry(left):
    return f"WARNING: Retrying (Retry(total={left}, read=None)) after connection broken: /simple/six/\n"


INFRA = {
    "key download": "+ curl --retry 3 -s https://keys.test.org/k\ngpg: no valid OpenPGP data found. \n",
    "runner without python": "+ python3 -m pip install boto3\n" + NO_PYTHON + EXIT,
    "the same in its step": "##[group]Run python3 -m pip install boto3\n" + NO_PYTHON + EXIT,
    "linker": "FAILED: bin/a.exe\nLINK : fatal error LNK1000: Internal error during Emit\n"
    + "[9/99] cl.exe /c b.cpp\n" * 90
    + "ninja: build stopped: subcommand failed.\n",
    "name lookup": DNS + EXIT,
    "a script gives up": DNS + "Could not get the archive\n+ rm -r scratch\n" + EXIT,
    "last retry fails too": DNS + "Retrying in 5 seconds\n" + DNS + EXIT,
    "pip gives up": pip_retry(1) + pip_retry(0) + NO_VERSION + EXIT,
    "apt": "Err:1 http://deb.test.org stable\n  Temporary failure resolving 'deb.test.org'\n"
    "E: Unable to locate package cmake\n" + EXIT,
    "disk": "a.c:9:1: fatal error: writing a.s: No space left on device\nmake: *** [a] Error 1\n",
    "registry": "toomanyrequests: slow down\n##[error]Docker pull failed\n" + EXIT,
    "credentials": "fatal: Authentication failed for 'https://git.test.org/a.git/'\n" + EXIT,
    "runner lost": "test_a.py ....\n##[error]The runner has received a shutdown signal.\n",
    "upload after passing tests": "== 3 passed in 1.0s ==\n##[group]Run actions/upload-artifact@v4\n"
    "##[error]Failed to CreateArtifact: Unable to make request\n",
    "after cleanup": "section_start:1:step_script\r\nsection_start:2:cleanup_file_variables\r\n"
    "ERROR: Job failed (system failure): pod deleted\n",
}
NOT_INFRA = {
    "reset in a test": RESET_IN_TEST,
    "download in a test": 'Traceback (most recent call last):\n  File "test_hub.py", line 3, in test_load\n'
    "urllib.error.HTTPError: HTTP Error 503: Service Unavailable https://hub.test.org\n" + EXIT,
    "local server": "curl: (7) Failed to connect to localhost port 8080: Connection refused\n" + EXIT,
    "the job's own service": "curl: (6) Could not resolve host: database\n" + EXIT,
    "smoke test without a reply": "curl: (52) Empty reply from server\n" + EXIT,
    "smoke test with an error": "curl: (22) The requested URL returned error: 500\n" + EXIT,
    "Java socket": "java.net.ConnectException: Connection refused\n\tat java.net.Socket.connect()\n",
    "retried": DNS + "Retrying in 5 seconds\n" + EXIT,
    "recovered": DNS + "Successfully installed six-1.0\n" + EXIT,
    "then other work": "npm ERR! network timeout\nChecking headers\n" + EXIT,
    "then a script's own complaint": DNS + "a.c has no licence\n" + EXIT,
    "then an unknown linter": "fatal: early EOF\nrules/a.dsl:1:3: trailing comma\n" + EXIT,
    "wrong repository": "remote: Repository not found.\nfatal: Authentication failed\n" + EXIT,
    "long ago": DNS + "working\n" * 200 + EXIT,
    "then another error": DNS + "KeyError: 'name'\n" + EXIT,
    "in a step that passed": "##[group]Run a\n" + DNS + "##[group]Run b\n" + EXIT,
    "after a step failed": "##[group]Run a\n" + EXIT + "##[group]Run b\n" + DNS + EXIT,
    "before a build failed": "##[group]Run a\n"
    + DNS
    + EXIT
    + "##[group]Run b\nmake: *** [a] Error 2\n"
    + EXIT,
    "beside a compiler error": "a.c:1:1: error: bad\n" + DNS + EXIT,
    "beside a type error": "a.py:1: error: Bad  [misc]\nLINK : fatal error LNK1000: Internal error\n" + EXIT,
    "beside a count of failures": "9 examples, 1 failure\ncp: No space left on device\n" + EXIT,
    "beside a named test": "FAILED a.py::test_b\n##[error]The runner has received a shutdown signal.\n",
    "wrong version": pip_retry(4) + NO_VERSION + EXIT,
    "wrong address": "curl: (22) The requested URL returned error: 404\n" + EXIT,
    "wrong image": "ERROR: Job failed (system failure): manifest for a:9 not found: manifest unknown\n",
    "wrong command": "/home/runner/work/_temp/1.sh: line 1: pyhton: command not found\n" + EXIT,
    "only in the script": "##[group]Run x\ngrep 'No space left on device' log\nshell: sh\n##[endgroup]\n"
    + EXIT,
    "a warning": "WARNING: cache not saved: No space left on device\n" + EXIT,
}


@pytest.mark.parametrize("case", INFRA)
def test_infrastructure_that_ended_the_job(read, case):
    explanation = read(INFRA[case])
    assert (explanation.best.cause, explanation.best.generic) == ("infra", False)
    assert explanation.others == ()


@pytest.mark.parametrize("case", NOT_INFRA)
def test_what_only_looks_like_infrastructure(read, case):
    explanation = read(NOT_INFRA[case])
    assert "infra" not in [finding.cause for finding in (explanation.best, *explanation.others)]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("Setup Windows", "infra"),
        ("Set up job", "infra"),
        ("Run tests", "other"),
        ("Set up the build", "other"),
    ],
)
def test_a_missing_tool_is_infrastructure_in_runner_setup_only(read, step, cause):
    best = read(NO_PYTHON + EXIT, step=step).best
    assert (best.line, best.cause, best.step) == (1, cause, step)


def test_in_a_test_step_a_download_nearby_is_not_enough(read):
    log = (
        "Downloading https://hub.test.org/weights\nConnectionResetError: [Errno 104] Connection reset\n"
        + EXIT
    )
    assert read(log, step="Fetch weights").best.cause == "infra"
    assert read(log, step="Run tests").best.cause != "infra"
