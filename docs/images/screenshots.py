"""Makes the pictures in this folder: ``python docs/images/screenshots.py [WORK FOLDER]``.

The suites really run, first as trunk and then with one kernel broken. The commits' names, the jobs' links,
one job's log, the owners and the history behind the trends are made up. Runs that are in the work folder
already are not repeated.
"""

import hashlib
import io
import os
import random
import shutil
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import cmarkgfm
from msgspec.structs import replace
from PIL import Image
from playwright.sync_api import sync_playwright

from qtest.triage.assess import assess
from qtest.triage.assess.attribution import attributed
from qtest.triage.assess.owners import Owners
from qtest.triage.config import Config
from qtest.triage.github.publishing.comment import Draft, State
from qtest.triage.github.settings import Settings
from qtest.triage.history import open_history
from qtest.triage.logs import explain
from qtest.triage.model.results import Error, Outcome, Results, Try
from qtest.triage.model.run import Job, Run
from qtest.triage.readers.folder import read_folder
from qtest.triage.readers.merging import merge
from qtest.triage.render import html
from qtest.triage.render.trends import html as trends
from qtest.triage.render.trends.overview import overview

HERE = Path(__file__).parent
SUITES = [f"suites/ops/test_{name}.py" for name in ("linear", "dynamic_linear", "matmul", "special_linear")]
TRUNK = [hashlib.sha1(bytes([number])).hexdigest() for number in range(8)]
HEAD = hashlib.sha1(b"head").hexdigest()
SHARDS = 2
OWNERS = Owners({"CODEOWNERS": b"/suites/ @acme/quantization"}.get)
START = datetime(2026, 10, 1, tzinfo=UTC)
LOG = """\
+ git submodule update --init
Cloning into 'third_party/fbgemm'...
fatal: unable to access 'https://git.example/fbgemm.git/': Could not resolve host: git.example
##[error]Process completed with exit code 128.
"""
COMMENT_STYLE = """
body { margin: 0; padding: 4px 20px 12px; color: #1f2328; font: 14px/1.5 "Liberation Sans", sans-serif; }
code { padding: 2px 4px; background: #eff1f3; font-family: "Liberation Mono"; font-size: 85%; }
pre { padding: 12px; overflow: hidden; border-radius: 6px; background: #f6f8fa; }
pre code { padding: 0; background: none; }
details, p { margin: 10px 0; }
blockquote { margin: 0; padding: 0 14px; border-left: 4px solid #d1d9e0; color: #59636e; }
a { color: #0969da; text-decoration: none; }
hr { border: 0; border-top: 2px solid #d1d9e0; }
"""


def run_suites(folder, *options, plugins=""):
    if not folder.exists():
        command = [
            sys.executable,
            "-m",
            "qtest",
            "run",
            "--out",
            folder,
            "--config",
            "cpu",
            *options,
            *SUITES,
        ]
        variables = os.environ | {"PYTHONPATH": str(HERE), "PYTEST_PLUGINS": plugins}
        subprocess.run(command, cwd=HERE.parent.parent, env=variables)
    return read_folder(folder, Config())


def triage(work):
    green = run_suites(work / "trunk", "--trunk", "--commit", TRUNK[-1])
    trunk = [replace(green, id=commit, commit=commit) for commit in TRUNK]
    change = ["--commit", HEAD, "--base", TRUNK[-1], "--branch", "fuse-linear-relu", "--pull-request", "7"]
    shards = [
        run_suites(
            work / f"shard-{shard}",
            *(*change, "--shard", f"{shard}/{SHARDS}", "--job", f"suites ({shard})"),
            plugins="broken_kernel",
        )
        for shard in range(1, SHARDS + 1)
    ]
    (work / "build.log").write_text(LOG, "utf-8")
    build = Job(
        "build", "build", "failure", Results(), has_report=False, explanation=explain(work / "build.log")
    )
    run = merge(shards)
    jobs = (replace(job, url="https://git.example/actions/runs/1/job/1") for job in (*run.jobs, build))
    return attributed(assess(replace(run, jobs=tuple(jobs)), trunk=trunk), open_history(None), OWNERS)


def trends_page(tests):
    """Three months in which a few of the tests flake, break or slow down."""
    generator, history = random.Random(1), open_history(None)
    failure = Try(Outcome.FAILED, errors=(Error("AssertionError: SQNR is 12.1 dB, expected at least 30"),))
    flake_rates = dict(zip(tests[:3], (0.12, 0.07, 0.03), strict=True))
    broken = dict.fromkeys(tests[3:7], range(40, 52)) | {tests[7]: range(120, 123), tests[8]: range(174, 180)}
    for number in range(180):
        results = Results()
        for test in tests:
            if number in broken.get(test, ()) or generator.random() < flake_rates.get(test, 0):
                results.add(test, failure)
            if number not in broken.get(test, ()):
                seconds = 6 if test == tests[9] and number > 110 else 2
                results.add(test, Try(Outcome.PASSED, seconds * generator.lognormvariate(0, 0.08)))
        job = Job(
            "suites",
            "cpu",
            "failure" if any(number in each for each in broken.values()) else "success",
            results,
        )
        time = START + timedelta(hours=12 * number)
        history.record(Run(str(number), hashlib.sha1(bytes([number])).hexdigest(), (job,), time=time))
    timelines = [history.timeline("cpu")]
    return trends.render(overview(timelines, (), OWNERS, time.date(), "", 10), timelines, "", ())


def photograph(browser, page_file, picture, width, height, scheme="light", scroll_to=None):
    page = browser.new_page(viewport={"width": width, "height": height}, color_scheme=scheme, offline=True)
    page.goto(page_file.as_uri() + (f"#{scroll_to}" if scroll_to else ""))
    shot = Image.open(io.BytesIO(page.screenshot(full_page=page_file.stem == "comment")))
    shot.convert("RGB").quantize(256, Image.Quantize.MEDIANCUT).save(HERE / picture, optimize=True)


def main(work):
    report = triage(work)
    (work / "report.html").write_text(html.render(report), "utf-8")
    (work / "trends.html").write_text(trends_page(sorted(report.run.jobs[0].results.passed)[::7]), "utf-8")
    body = Draft.of(report, [], Settings(), State()).body()
    comment = cmarkgfm.github_flavored_markdown_to_html(body, cmarkgfm.Options.CMARK_OPT_UNSAFE)
    (work / "comment.html").write_text(
        f'<meta charset="utf-8"><style>{COMMENT_STYLE}</style>{comment}', "utf-8"
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--disable-background-networking"],
        )
        photograph(browser, work / "comment.html", "comment.png", 880, 200)
        photograph(browser, work / "report.html", "report.png", 1160, 900)
        photograph(browser, work / "report.html", "report-dark.png", 1160, 1000, "dark", "engines")
        photograph(browser, work / "trends.html", "trends.png", 1160, 1060)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch).resolve())
