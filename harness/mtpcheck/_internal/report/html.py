"""A board as one HTML page that needs no other file and no network.

The page holds its data as JSON, and its script draws only what is in view. The script puts an
engine's text into text nodes alone, and the page's policy lets no other script or style run.
"""

import base64
import hashlib
from functools import cache
from importlib.resources import files

from jinja2 import Environment, StrictUndefined, Template
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from mtpcheck import __version__
from mtpcheck._internal.report.board import Board
from mtpcheck._internal.report.page_data import page_data
from mtpcheck._internal.report.terminal import check_line
from mtpcheck._internal.report.text import count, finding_text, printable

_STYLES = ("base", "findings", "pictures", "charts")
# One module, in this order: each file may use what those before it define.
_SCRIPTS = (
    "dom", "model", "charts", "source", "pictures", "measures", "finding", "findings",
    "overview", "coverage", "faults", "setup", "app",
)  # fmt: skip
_MOST_AS_TEXT = 50


def render_html(board: Board) -> str:
    style, script = _joined("styles", _STYLES, "css"), _joined("scripts", _SCRIPTS, "js")
    return _template().render(
        headline=board.headline,
        version=__version__,
        text=_as_text(board),
        data=htmlsafe_json_dumps(page_data(board), separators=(",", ":")),
        style=style,
        script=script,
        policy=(
            f"default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; "
            f"style-src '{_digest(style)}'; script-src '{_digest(script)}'"
        ),
    )


def _as_text(board: Board) -> str:
    """For a viewer that runs no script, as some CI servers are."""
    blocks = ["\n".join([c.label, *map(check_line, c.run.checks)]) for c in board.columns]
    for entry in board.entries[:_MOST_AS_TEXT]:
        replay = entry.finding.replay if entry.is_present else None
        text = finding_text(entry.finding, replay and f"mtpcheck replay {replay}")
        blocks.append(f"{entry.status} in {board.columns[entry.column].label}: {text}")
    if (more := len(board.entries) - _MOST_AS_TEXT) > 0:
        blocks.append(f"And {count(more, 'more finding')}.")
    return printable("\n\n".join(blocks))


def _read(name: str) -> str:
    return (files("mtpcheck._internal.report") / "page" / name).read_text(encoding="utf-8")


@cache
def _joined(folder: str, names: tuple[str, ...], ending: str) -> Markup:
    return Markup("\n".join(_read(f"{folder}/{name}.{ending}") for name in names))


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


@cache
def _template() -> Template:
    return Environment(autoescape=True, undefined=StrictUndefined).from_string(_read("page.html"))
