"""Keeps a revision's results, so that each pull request against it does not check it again."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass

from mtpcheck._internal.commands.gate.fingerprints import surroundings
from mtpcheck._internal.commands.gate.revision import Revision
from mtpcheck._internal.commands.plan import Plan
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.files import cache_dir, write_atomically
from mtpcheck._internal.install.cache import keep_newest
from mtpcheck._internal.results.law_record import LawRecord, digest
from mtpcheck._internal.results.model import CheckResult, Finding
from mtpcheck._internal.results.records import read_record

_SCHEMA = 1
_REVISIONS_KEPT = 50


@dataclass(frozen=True)
class CheckAtRevision:
    """What one check found on the revision."""

    result: CheckResult
    #: A law has none here, as its bugs are in `record`.
    findings: tuple[Finding, ...]
    #: Only a law has one.
    record: LawRecord | None = None
    #: For an extra model, whether its search ended early.
    was_stopped: bool = False


class RevisionCache:
    """A file for each check and extra model. One that cannot be read or written only costs time."""

    def __init__(self, revision: Revision, plan: Plan) -> None:
        key = [revision.code, surroundings(revision.engine), plan.profile, plan.seed, plan.timeout]
        if plan.only_scenarios:
            key.append(plan.scenarios)
        self._folder = cache_dir() / "revisions" / digest(key)

    def load(self, name: str) -> CheckAtRevision | None:
        with suppress(UsageError, OSError):
            stored = read_record(CheckAtRevision, self._folder / f"{name}.json", "result", _SCHEMA)
            os.utime(self._folder)
            return stored
        return None

    def save(self, name: str, found: CheckAtRevision) -> None:
        """A check that did not run is left out, as the cause may be gone next time."""
        if found.result.verdict == "not-run":
            return
        with suppress(OSError):
            document = json.dumps({"schema": _SCHEMA, **asdict(found)})
            write_atomically(self._folder / f"{name}.json", document)
            keep_newest(self._folder.parent, _REVISIONS_KEPT)
