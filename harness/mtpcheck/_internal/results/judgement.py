"""What a law reports from the worker: once for the engine, and then once for each scenario."""

from dataclasses import dataclass, field, replace

from mtpcheck._internal.results.model import Finding, Note

#: A wrong value from a stand-in can cause an IndexError, but hardly one of these.
_INDEPENDENT_OF_VALUES = ("TypeError ", "AttributeError ", "NameError ")


@dataclass
class Coverage:
    """What a run of one law should put to the test, by the names in `Judgement.judged`."""

    #: A run must have judged each of these at least once to earn a pass.
    required: list[str] = field(default_factory=list)
    #: A run lists those of these that no scenario reached.
    expected: list[str] = field(default_factory=list)
    #: What the law covers on this engine and what it leaves out, for the report.
    notes: list[Note] = field(default_factory=list)


@dataclass
class Judgement:
    """The outcome of one scenario."""

    findings: list[Finding] = field(default_factory=list)
    #: Everything that the scenario put to the test, whether it held or not.
    judged: list[str] = field(default_factory=list)
    #: Whether a finding ended the scenario, so that later steps did not run or were not judged.
    cut_short: bool = False
    #: The value of each feature as the engine really had it, read back from the engine.
    mix: dict[str, int] = field(default_factory=dict)
    #: The smallest error that the scenario could have seen. A run reports the least of each.
    sensitivity: dict[str, float] = field(default_factory=dict)
    #: Departures that the engine was configured to make. A run reports the greatest of each.
    lossy_by_design: dict[str, float] = field(default_factory=dict)
    #: Reasons why the stand-ins that ran may differ from the engine. Any of them prevents a pass.
    doubts: list[str] = field(default_factory=list)
    #: Whether the code behind such a stand-in has changed, so that most findings prove nothing.
    outdated: bool = False


def downgrade(finding: Finding) -> Finding:
    """Turn a finding into a warning, because a stand-in ran whose kernel has changed.

    The stand-in may keep a bug that the kernel has lost, or lack what its caller now relies on.
    """
    if finding.rule == "crash" and finding.subject.startswith(_INDEPENDENT_OF_VALUES):
        return finding
    note = Note("unsure", "a stand-in ran whose C++ has changed")
    return replace(finding, severity="warning", notes=(*finding.notes, note))
