"""Decides which source findings are the same bugs as those of a baseline or an earlier revision.

An earlier finding is paired with at most one current finding, so a second copy of a bug is new.
The two must agree in two ways:

    the place    It is the same function, or the code has left its old function: that was renamed,
                 moved or inlined, or now calls a helper. A call that is still there was mended.
    the mistake  The callee and the arguments or field at fault are the same, or were renamed.
                 A name that is still defined was not renamed.

This module reads no file itself. It asks the current `SourceTree` what became of the old code.
"""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from mtpcheck._internal.results.model import SOURCE_CHECKS, Finding, Note, Run
from mtpcheck._internal.results.source_tree import Fingerprint, SourceTree, subject_parts

#: The label of a check's note about a file that it could not read.
NOT_READ = "not read"
#: The label of the note that says why a known finding was not looked for.
NOT_RECHECKED = "not rechecked"
#: The label of a check's note that names a file and a rule of which it hides some warnings.
HIDDEN = "hidden warning"
_MAX_CALLEES_LISTED = 4  # a finding names no more definitions than this
_LINES_OF_A_SIGNATURE = 100


class Sighting(NamedTuple):
    """A finding, and the code at which it was seen. Baselines of early releases lack the code."""

    finding: Finding
    code: Fingerprint | None
    #: Whether its function is known to have had as many such calls before, so that none moved in.
    was_in_place: bool = False


def pair(
    earlier: Sequence[Sighting], current: Sequence[Sighting], tree: SourceTree | None
) -> dict[int, int]:
    """Map the index of each current finding that is an old bug to the index of the earlier one.

    Findings of other checks than the source checks pair by their path and subject alone.
    """
    by_rule: dict[tuple[str, str], list[int]] = {}
    for number, (finding, *_) in enumerate(earlier):
        by_rule.setdefault((finding.check, finding.rule), []).append(number)
    candidates = sorted(
        (_differences(earlier[old], new), number, old)
        for number, new in enumerate(current)
        for old in by_rule.get((new.finding.check, new.finding.rule), ())
    )
    pairs: dict[int, int] = {}
    taken: set[int] = set()
    for _, new, old in candidates:
        if new not in pairs and old not in taken and _is_same(earlier[old], current[new], tree):
            pairs[new] = old
            taken.add(old)
    return pairs


def as_known(finding: Finding, reason: str) -> Finding:
    """Return the finding as one that does not fail a run, with a note that gives the reason."""
    return replace(
        finding,
        severity="warning",
        known=True,
        own_severity=finding.own_severity or finding.severity,
        notes=(*finding.notes, Note("known", reason)),
    )


def excused(finding: Finding, earlier: Finding, reason: str) -> Finding:
    """Return a paired finding as known, unless it was a warning and has become an error."""
    if finding.known:
        return finding
    if finding.severity == "error" and (earlier.own_severity or earlier.severity) == "warning":
        note = Note("worse", "it was known as a warning, and is now an error")
        return replace(finding, notes=(*finding.notes, note))
    return as_known(finding, reason)


def why_not_rechecked(finding: Finding, run: Run, tree: SourceTree | None) -> str | None:
    """Why a run would have missed an earlier finding, or None if it would have reported it."""
    check = next((check for check in run.checks if check.check == finding.check), None)
    if check is None:
        return f"{finding.check} was not selected"
    if run.interrupted:
        return "the run was stopped"
    is_source = finding.check in SOURCE_CHECKS
    if check.verdict not in ("pass", "fail") or (is_source and check.reason):
        return check.reason or f"{finding.check} has no verdict"
    if is_source and finding.path:
        for note in check.notes:
            if note.label == NOT_READ and f"{finding.path}/".startswith(f"{note.path}/"):
                return f"{note.path} {note.text}"
            if note == Note(HIDDEN, finding.rule, finding.path):
                return "it may be one of the warnings that are hidden by default"
        if tree and not tree.covers(finding.path):
            return f"{finding.path} was not scanned"
    return None


def against_earlier(
    current: Run, earlier: Run, reason: str, tree: SourceTree, earlier_tree: SourceTree
) -> tuple[list[Finding], list[Finding], list[Finding]]:
    """Compare two scans, each with the tree that it read.

    Returns the current findings with the old ones marked as known for `reason`, the earlier
    findings that are fixed, and those that the current scan could not look for.
    """
    earlier_tree.share_files_with(tree)
    old = [Sighting(finding, earlier_tree.fingerprint(finding)) for finding in earlier.findings]
    new = []
    for finding in current.findings:
        code = tree.fingerprint(finding)
        uses = code and earlier_tree.uses(finding.path or "", code.scope, code.key)
        new.append(Sighting(finding, code, bool(code and uses and uses >= code.uses)))
    pairs = pair(old, new, tree)
    findings = [
        excused(finding, old[pairs[number]].finding, reason) if number in pairs else finding
        for number, finding in enumerate(current.findings)
    ]
    fixed, not_rechecked = [], []
    for number in sorted(set(range(len(old))) - set(pairs.values())):
        finding = old[number].finding
        if why := why_not_rechecked(finding, current, tree):
            not_rechecked.append(replace(finding, notes=(*finding.notes, Note(NOT_RECHECKED, why))))
        else:
            fixed.append(finding)
    return findings, fixed, not_rechecked


def _differences(old: Sighting, new: Sighting) -> tuple[bool, ...]:
    """A sort key that puts the most alike findings first."""
    (old_scope, *old_mistake), (new_scope, *new_mistake) = (
        subject_parts(sighting.finding.subject) for sighting in (old, new)
    )
    then, now = old.code or new.code, new.code or old.code
    return (
        (old.finding.path, old_scope) != (new.finding.path, new_scope),
        old_mistake != new_mistake,
        bool(then and now and then.text != now.text),
        old_scope.rpartition(".")[2] != new_scope.rpartition(".")[2],
        old_scope != new_scope,
        old.finding.path != new.finding.path,
        old.finding.severity != (new.finding.own_severity or new.finding.severity),
        bool(then and now and then.position != now.position),
        old.finding.subject != new.finding.subject,
    )


def _is_same(old: Sighting, new: Sighting, tree: SourceTree | None) -> bool:
    before, after = old.finding, new.finding
    if tree is None or new.code is None or before.path is None or after.path is None:
        return (before.path, before.subject) == (after.path, after.subject)
    if old.code is None:
        return _is_same_by_subject(before, after, tree)
    if new.was_in_place and (before.path, old.code.scope) != (after.path, new.code.scope):
        return False
    change = _Change(before, old.code, after, new.code, before.path, after.path, tree)
    return change.keeps_place() and change.keeps_callees() and change.keeps_names()


def _is_same_by_subject(before: Finding, after: Finding, tree: SourceTree) -> bool:
    """With only a subject to go by, a call is followed within its file and no further."""
    (scope, callee, names), now = subject_parts(before.subject), subject_parts(after.subject)
    if before.path != after.path or (callee, names) != now[1:]:
        return False
    return scope == now[0] or (bool(callee) and tree.uses(after.path or "", scope, callee) == 0)


class _Change(NamedTuple):
    """An earlier and a current finding of one rule, which may be the same bug."""

    before: Finding
    then: Fingerprint
    after: Finding
    now: Fingerprint
    old_path: str
    new_path: str
    tree: SourceTree

    def keeps_place(self) -> bool:
        then, now, tree = self.then, self.now, self.tree
        is_call, same_text = then.problems > 0, then.text == now.text
        if self.old_path != self.new_path and not self._has_left(self.old_path):
            return False
        # Another of the function's calls fails now, and the one that used to fail is still there.
        is_other_call = is_call and not same_text and then.position != now.position
        if then.scope == now.scope:
            return not (is_other_call and now.uses >= then.uses)
        if not self._has_left(self.new_path):
            return False
        paths = (self.old_path, self.new_path)
        if not any(tree.uses(path, then.scope, "") for path in paths):
            return then.shape == now.shape and not (is_other_call and now.uses == then.uses)
        helper = now.scope.removesuffix(".__init__").rpartition(".")[2]
        is_extracted = any(tree.refers_to(path, then.scope, helper) for path in paths)
        return is_extracted or (is_call and same_text)

    def _has_left(self, path: str) -> bool:
        uses = self.tree.uses(path, self.then.scope, self.then.key)
        return uses is not None and uses < self.then.uses

    def keeps_callees(self) -> bool:
        """Whether the call fails for no definition, and in no way, that it did not before."""
        if self.now.problems > self.then.problems:
            return False
        old, new = _definitions(self.old_path, self.then), _definitions(self.new_path, self.now)
        if len(self.then.callees) == _MAX_CALLEES_LISTED and old & new:
            return True  # moving a file can change which of many are listed
        gone = [name for path, name in old - new if not self.tree.defines(path, name)]
        added = [name for _, name in new - old]
        if len(added) > len(gone):
            return False
        return set(added) <= set(gone) or self.then.shape == self.now.shape

    def keeps_names(self) -> bool:
        """Whether the arguments or fields at fault are the old ones, some of them, or renamed."""
        old, new = subject_parts(self.before.subject)[2], subject_parts(self.after.subject)[2]
        if old == new or (self.then.problems and set(new) <= set(old)):
            return True
        if len(old) != len(new) or self.then.shape != self.now.shape:
            return False
        is_renamed = self._is_renamed_parameter if self.then.problems else self._is_renamed_field
        return all(is_renamed(a, b) for a, b in zip(old, new, strict=True) if a != b)

    def _is_renamed_parameter(self, old: str, new: str) -> bool:
        notes = self.after.notes
        if self.after.rule == "unknown-argument":
            # The keyword is a parameter of the other callees, or was renamed along with a variable.
            is_variable = self.tree.refers_to(self.new_path, self.now.scope, new)
            return any(note.label == "binds for" for note in notes) or (
                is_variable and not self.tree.mentions(self.new_path, old)
            )
        for note in notes:
            if note.label in ("defined at", "passed on to") and note.path and note.line:
                if old in subject_parts(f": {note.text.replace('=', ' ')}")[2]:
                    return False
                lines = slice(note.line - 1, note.line + _LINES_OF_A_SIGNATURE)
                if note.text.endswith("...") and self.tree.mentions(note.path, old, lines):
                    return False
        return True

    def _is_renamed_field(self, old: str, new: str) -> bool:
        """Whether something has the new name, and nothing that has it still has the old one."""
        owners = self.tree.owners(self.new_path, new)
        return bool(owners) and not owners & self.tree.owners(self.new_path, old)


def _definitions(path: str, code: Fingerprint) -> set[tuple[str, str]]:
    folder = posixpath.dirname(path)
    return {(posixpath.normpath(posixpath.join(folder, c.file)), c.name) for c in code.callees}
