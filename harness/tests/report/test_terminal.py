"""A run as text for a terminal."""

from pathlib import Path

from mtpcheck._internal.report.terminal import render_terminal
from mtpcheck._internal.results.model import FaultResult
from mtpcheck_testkit.stored_results import MARKUP, run_full_of_markup


def test_terminal_escape_sequences_are_printed_escaped():
    run = run_full_of_markup()
    run.faults.append(FaultResult(MARKUP, MARKUP, ()))
    text = render_terminal(run, Path("out"))
    assert "\x1b" not in text
    assert "\\x1b[2J" in text
