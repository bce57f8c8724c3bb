"""The shell of every HTML page: one file that loads nothing else, in a light and a dark theme."""

import base64
import hashlib
from pathlib import Path

import jinja2

from qtest.triage.render.phrases import duration
from qtest.triage.text import clean
from qtest.triage.wording import count, short

_SHELL = Path(__file__).with_name("page.html")
_TEXT_LIMIT = 2000


def render_page(template: Path, **context: object) -> str:
    """Fill a template that extends ``page.html``, with the ``.css`` and ``.js`` files of its own name."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, _SHELL.parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    environment.filters.update(
        number="{:,}".format, counted=count, duration=duration, short=short, cleaned=clean
    )
    script = _assets(template, ".js")
    return environment.get_template(template.name).render(
        style=_assets(template, ".css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **context,
    )


def _assets(template: Path, suffix: str) -> str:
    paths = (_SHELL.with_suffix(suffix), template.with_suffix(suffix))
    return "\n".join(path.read_text("utf-8") for path in paths if path.exists())


def _printable(value: object) -> object:
    """Everything that a template prints passes here, so that no field can be left unmasked."""
    return clean(value, _TEXT_LIMIT) if type(value) is str else value
