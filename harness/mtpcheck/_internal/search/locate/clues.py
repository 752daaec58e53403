"""All that is known of one finding before it is weighed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mtpcheck._internal.results.evidence import Definition, Evidence
from mtpcheck._internal.results.model import Finding

#: A frame of a traceback, as Python writes it and as faulthandler does.
_FRAME = re.compile(r'File "(.+)", line (\d+),? in ')


@dataclass
class Clues:
    finding: Finding
    evidence: Evidence = field(default_factory=Evidence)
    #: See `stack_of`.
    stack: list[tuple[str, int]] = field(default_factory=list)
    #: The features that the failure needs.
    features: list[str] = field(default_factory=list)
    #: With `--since`, the revision's name, and the changed lines of the functions that have run.
    revision: str = ""
    changed: Mapping[Definition, set[int]] = field(default_factory=dict)
    #: Changed functions whose earlier code makes the scenario pass, and those where it does not.
    culprits: list[Definition] = field(default_factory=list)
    cleared: set[Definition] = field(default_factory=set)
    #: Whether the evidence's differences are from the run with the culprits' earlier code.
    differs_from_revision: bool = False


def stack_of(finding: Finding, package: Path) -> list[tuple[str, int]]:
    """Return the paths and lines of the engine's frames in a traceback, the innermost first.

    The root of an installed engine also holds its libraries, and may hold mtpcheck itself.
    """
    frames = [
        (Path(filename).relative_to(package.parent).as_posix(), int(line))
        for filename, line in _FRAME.findall(finding.traceback or "")
        if Path(filename).is_relative_to(package)
    ]
    return frames if "most recent call first" in (finding.traceback or "") else frames[::-1]
