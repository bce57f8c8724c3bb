"""A report as one HTML file that needs nothing else.

Tables are written here. Failures travel as JSON and the page's script shows them a screenful at a time,
which keeps it quick with thousands of them.
"""

from collections import Counter
from pathlib import Path

from qtest.triage.incidents.tally import tally
from qtest.triage.model.report import Report, Verdict
from qtest.triage.render import phrases
from qtest.triage.render.html.failures import failures_json
from qtest.triage.render.html.tables import STATES, operator_grid, shard_balance
from qtest.triage.render.page import render_page
from qtest.triage.wording import count

_LISTED = 500


def render(report: Report) -> str:
    configs = tally(report.run)
    verdicts = Counter(failure.verdict for failure in report.failures)
    return render_page(
        Path(__file__).with_name("report.html"),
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
    )
