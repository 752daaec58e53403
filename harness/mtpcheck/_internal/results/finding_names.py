"""The names by which a test selects findings, such as `wrong-token: token_ids`.

Tests in engines' repositories hold these names, so a finding must keep its name in later releases.
"""

import re

from mtpcheck._internal.results.kernel_faults import names_its_cause
from mtpcheck._internal.results.model import Finding


def name_of(finding: Finding) -> str:
    """Return the rule and the subject, without the features or the line of source in the subject.

    Neither of those would survive a harmless change to the scenario or to the engine.
    """
    subject = finding.subject.partition(": " if names_its_cause(finding) else " with ")[0]
    return f"{finding.rule}: {subject}" if subject else finding.rule


def has_name(finding: Finding, pattern: str) -> bool:
    """Say whether the pattern is the finding's name, or the first words of it."""
    return re.match(rf"{re.escape(pattern)}(?![\w-])", name_of(finding)) is not None
