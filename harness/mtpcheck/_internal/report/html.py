"""Renders a dashboard as one self-contained HTML page, which needs no network.

The page embeds its data as JSON, and its script draws only what is in view. Text that comes from
an engine is untrusted: the script puts it only into text nodes, and the page's Content Security
Policy allows no script or style but the page's own.
"""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined, Template
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from mtpcheck import __version__
from mtpcheck._internal.report.dashboard import Dashboard
from mtpcheck._internal.report.page_data import page_data
from mtpcheck._internal.report.terminal import basis_lines, check_line
from mtpcheck._internal.report.text import count, finding_text, printable

_STYLES = ("base", "findings", "pictures", "charts", "coverage")
# The scripts are concatenated into one module in this order, so each can use the ones before it.
_SCRIPTS = (
    "dom", "model", "charts", "source", "pictures", "divergence", "measures", "causes",
    "finding", "findings", "gate", "overview", "listings", "coverage", "faults", "setup", "app",
)  # fmt: skip
_MAX_FALLBACK_FINDINGS = 50


def render_html(dashboard: Dashboard) -> str:
    style = _concatenate("styles", _STYLES, "css")
    script = _concatenate("scripts", _SCRIPTS, "js")
    return _template().render(
        headline=str(dashboard.headline),
        version=__version__,
        text=_fallback_text(dashboard),
        data=htmlsafe_json_dumps(page_data(dashboard), separators=(",", ":")),
        style=style,
        script=script,
        policy=(
            f"default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; "
            f"style-src '{_csp_hash(style)}'; script-src '{_csp_hash(script)}'"
        ),
    )


def is_report_page(path: Path) -> bool:
    """Whether the file is a page that some release of mtpcheck wrote."""
    if not path.is_file():
        return False
    with path.open("rb") as page:
        return b'<meta name="generator" content="mtpcheck ' in page.read(2048)


def _fallback_text(dashboard: Dashboard) -> str:
    """The report as plain text, for viewers that run no scripts, such as some CI servers."""
    blocks = []
    for column in dashboard.columns:
        basis = basis_lines(column.run, verbose=True)
        blocks.append("\n".join([column.label, *map(check_line, column.run.checks), *basis]))
    for listed in dashboard.findings[:_MAX_FALLBACK_FINDINGS]:
        replay = listed.finding.replay if listed.is_present else None
        text = finding_text(listed.finding, replay and f"mtpcheck replay {replay}")
        blocks.append(f"{listed.status} in {dashboard.columns[listed.column].label}: {text}")
    if (more := len(dashboard.findings) - _MAX_FALLBACK_FINDINGS) > 0:
        blocks.append(f"And {count(more, 'more finding')}.")
    return printable("\n\n".join(blocks))


def _read_asset(name: str) -> str:
    return (files("mtpcheck._internal.report") / "page" / name).read_text(encoding="utf-8")


@cache
def _concatenate(folder: str, names: tuple[str, ...], extension: str) -> Markup:
    return Markup("\n".join(_read_asset(f"{folder}/{name}.{extension}") for name in names))


def _csp_hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


@cache
def _template() -> Template:
    return Environment(autoescape=True, undefined=StrictUndefined).from_string(
        _read_asset("page.html")
    )
