"""A report as one HTML file that needs nothing else.

Tables are written here. Failures and skips travel as JSON and the page's script shows them a screenful at
a time, which keeps it quick with thousands of them.
"""

from collections import Counter
from pathlib import Path

from qtest.triage.incidents.tally import tally
from qtest.triage.model.report import Report, Verdict
from qtest.triage.render import phrases
from qtest.triage.render.against import differences
from qtest.triage.render.engines import SERIOUS, SEVERITIES, defects_met, engines
from qtest.triage.render.html.data import page_data
from qtest.triage.render.html.grid import STATES, operator_grid
from qtest.triage.render.html.shards import shard_balance
from qtest.triage.render.page import render_page

_LISTED = 500


def render(report: Report) -> str:
    configs, failures = tally(report.run), report.failures
    verdicts = Counter(failure.verdict for failure in failures)
    defects = defects_met(configs)
    operators = operator_grid(configs, failures, defects)
    return render_page(
        Path(__file__).with_name("report.html"),
        report=report,
        phrases=phrases,
        verdicts={verdict: verdicts[verdict] for verdict in Verdict if verdict in verdicts},
        warned=[failure for failure in failures if failure.warning],
        against=differences(report),
        engines=engines(configs),
        defects=defects,
        severities=SEVERITIES,
        serious=SERIOUS,
        grid=operators,
        unplaced=sum((each.job.config, each.test) not in operators.places for each in failures),
        states=STATES,
        balance=shard_balance(configs),
        listed=_LISTED,
        data=page_data(report, operators),
    )
