"""Runs as one HTML page that needs no other file and no network."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from mtpcheck import __version__
from mtpcheck.report._terminal import headline, replay_command
from mtpcheck.report._text import place, printable
from mtpcheck.results._model import Run


def render_html(runs: Sequence[tuple[Run, Path]]) -> str:
    """Each run comes with its folder, from which its replay files are named."""
    return _template().render(
        runs=runs,
        version=__version__,
        headline=headline,
        place=place,
        replay_command=replay_command,
    )


@cache
def _template() -> Template:
    def clean(value: object) -> object:
        return printable(value) if isinstance(value, str) and type(value) is not Markup else value

    environment = Environment(
        loader=PackageLoader("mtpcheck.report", "templates"),
        autoescape=True,
        finalize=clean,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html")
