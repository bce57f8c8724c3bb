"""A report as one HTML file that needs nothing else.

Tables are written here. Failures travel as JSON and the page's script shows them a screenful at a time,
which keeps it quick with thousands of them.
"""

import base64
import hashlib
from collections import Counter
from pathlib import Path

import jinja2

from qtest.triage.incidents.tally import tally
from qtest.triage.model.report import Report, Verdict
from qtest.triage.render import phrases
from qtest.triage.render.html_failures import failures_json
from qtest.triage.render.html_tables import STATES, operator_grid, shard_balance
from qtest.triage.text import clean
from qtest.triage.wording import count

_TEMPLATES = Path(__file__).with_name("html_templates")
_LISTED = 500
_TEXT_LIMIT = 1000


def render(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    environment.filters["number"] = "{:,}".format
    script = (_TEMPLATES / "report.js").read_text("utf-8")
    configs = tally(report.run)
    verdicts = Counter(failure.verdict for failure in report.failures)
    return environment.get_template("report.html").render(
        report=report,
        phrases=phrases,
        count=count,
        verdicts={verdict: verdicts[verdict] for verdict in Verdict if verdict in verdicts},
        warned=[failure for failure in report.failures if failure.warning],
        grid=operator_grid(configs),
        states=STATES,
        balance=shard_balance(configs),
        listed=_LISTED,
        data=failures_json(report),
        style=(_TEMPLATES / "report.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _printable(value: object) -> object:
    """Everything that the template prints passes here, so that no field can be left unmasked."""
    return clean(value, _TEXT_LIMIT) if type(value) is str else value
