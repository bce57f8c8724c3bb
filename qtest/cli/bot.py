"""``qtest bot``: triages a pull request's checks and keeps its one comment current."""

import os
import re
from contextlib import closing
from pathlib import Path

import click

from qtest.cli.options import HISTORY_HELP
from qtest.triage.errors import InputError

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option("--repo", envvar="GITHUB_REPOSITORY", show_envvar=True, required=True, metavar="OWNER/NAME")
@click.option("--sha", help="The head commit. Default: that of the workflow's event.")
@click.option("--pr", type=click.IntRange(min=1), help="A pull request's number, instead of a commit.")
@click.option("--recent", is_flag=True, help="Visit each recent pull request that has no final verdict.")
@click.option(
    "--api-url",
    envvar="GITHUB_API_URL",
    show_envvar=True,
    default="https://api.github.com",
    show_default=True,
)
@click.option("--history", metavar="H", help=HISTORY_HELP)
@click.option("--config", type=_FILE, help="Use this file instead of the default branch's qtest.toml.")
@click.option(
    "--login", help="The name that the token comments under, such as my-app[bot]. Only apps need it."
)
@click.option("--rerun", is_flag=True, help="Rerun the jobs whose status is rerun.")
@click.option(
    "--wait",
    type=click.IntRange(min=0),
    default=0,
    metavar="MINUTES",
    help="Stay this long for those reruns, and judge their results.",
)
@click.option("--dry-run", is_flag=True, help="Print the comment, and write nothing to GitHub.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="Keep the run folders here.")
def command(
    repo: str,
    sha: str | None,
    pr: int | None,
    recent: bool,
    api_url: str,
    history: str | None,
    config: Path | None,
    login: str | None,
    rerun: bool,
    wait: int,
    dry_run: bool,
    out: Path | None,
) -> None:
    """Triage a pull request and keep its one comment current.

    The token comes from GITHUB_TOKEN or GH_TOKEN. The exit code is 0 whatever the verdict.
    """
    from qtest.triage.github.api import Api
    from qtest.triage.github.bot import Bot
    from qtest.triage.github.client import Client
    from qtest.triage.github.project import load_project
    from qtest.triage.github.visit import Options, Visitor
    from qtest.triage.history import open_history

    if not re.fullmatch(r"[\w-]+/[\w.-]+", repo, re.ASCII):
        raise InputError(f"the repository {repo!r} is not like OWNER/NAME")
    given = [name for name, value in (("--sha", sha), ("--pr", pr), ("--recent", recent)) if value]
    if len(given) > 1:
        raise InputError(f"give {given[0]} or {given[1]}, not both")
    if out and out.exists() and any(out.iterdir()):
        raise InputError(f"{out}: not empty; give --out a new folder")
    commit = None if pr or recent else _commit(sha)

    with closing(Client(api_url, _token())) as client:
        api = Api(client, repo)
        options = Options(dry_run, rerun, login, out)
        bot = Bot(Visitor(api, load_project(api, config), open_history(history), options), wait * 60)
        if pr:
            visits = bot.visit_pull(pr)
        elif commit:
            visits = bot.visit_commit(commit)
        else:
            visits = bot.visit_recent()
        last_text = ""
        for visit in visits:
            click.echo(visit.outcome, err=True)
            if visit.draft and dry_run:
                click.echo(visit.draft.body().encode())
            elif visit.draft:
                last_text = visit.draft.text
        _add_step_summary(last_text)


def _token() -> str:
    token = (os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN") or "").strip()
    if not token:
        raise InputError("no token: set GITHUB_TOKEN or GH_TOKEN")
    return token


def _commit(sha: str | None) -> str | None:
    """``None`` for an event about no commit, such as a schedule."""
    from qtest.triage.github.event import read_event

    if not sha:
        if not (event := os.environ.get("GITHUB_EVENT_PATH")):
            raise InputError("no commit to triage: give --sha or --pr, or --recent")
        if (sha := read_event(Path(event)).commit) is None:
            return None
    if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", sha.lower()):
        raise InputError(f"{sha!r} is not a full commit hash; GitHub finds no runs by a short one")
    return sha.lower()


def _add_step_summary(text: str) -> None:
    """Only one comment's, as a summary beyond 1 MiB is dropped whole."""
    if text and (path := os.environ.get("GITHUB_STEP_SUMMARY")):
        with open(path, "a", encoding="utf-8") as summary:
            summary.write(f"{text}\n")
