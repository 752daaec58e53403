"""Says what a verdict rests on: what ran and where, and what was left out or could not be seen.

The terminal, the summary, the JUnit file and the page all show these facts.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from mtpcheck._internal.report.text import count
from mtpcheck._internal.results.model import (
    BLOCKED,
    SOURCE_CHECKS,
    TIME_BUDGET,
    ModelResult,
    Note,
    Run,
)
from mtpcheck._internal.results.source_pairing import NOT_READ

_MAX_VALUES = 12
#: If more features than this are out of reach for one reason, they are counted and not named.
_MAX_FEATURES_NAMED = 8


@dataclass(frozen=True)
class Fact:
    """`label` and `remark` are mtpcheck's own words. `values` come from a result."""

    label: str
    values: tuple[str, ...] = ()
    remark: str = ""

    def text(self, quote: Callable[[str], str] = str) -> str:
        """Put the fact on one line, without its label. `quote` makes a value safe to show."""
        shown = [quote(value) for value in self.values[:_MAX_VALUES]]
        if (more := len(self.values) - _MAX_VALUES) > 0:
            shown.append(f"and {more:,} more")
        separator = "; " if any("," in value for value in self.values) else ", "
        return ", ".join(filter(None, (separator.join(shown), self.remark)))


def basis_of(run: Run, shards: Sequence[Run] = ()) -> list[Fact]:
    """List the facts of a run. If it was merged from `shards`, they give the seeds and profiles."""
    searches = [
        ", ".join(f"{name} {value}" for name, value in settings.items() if value is not None)
        for settings in ({"profile": part.profile, "seed": part.seed} for part in shards or [run])
    ]
    shares = (
        f"{name}{'' if check == 'decoding' else f' of {check}'}: {text.partition('; ')[0]}"
        for name in ("tokens", "drafts")
        for check, text in _by_check(run, f"{name} judged")
    )
    models = [model for check in run.checks for model in check.models]
    facts = [
        *_device(run),
        _fact("search", searches),
        _fact(TIME_BUDGET, _once_for_all_checks(run, TIME_BUDGET)),
        _fact("CPU path", (note.text for note in _notes(run, "CPU path"))),
        _fact("models", (model.name for model in models if model.verdict in ("pass", "fail"))),
        *_models_without_verdict(models),
        _fact("judged", shares),
        _fact("revision", _once_for_all_checks(run, "revision")),
        _fact("not selected", run.not_selected),
        _fact("may skip", run.allowed_skips),
        _fact("not read", (f"{note.path}: {note.text}" for note in unread_files(run))),
        _fact("out of reach", _out_of_reach(run)),
        *_hidden_warnings(run),
    ]
    return [fact for fact in facts if fact.values or fact.remark]


def blocked_of(run: Run) -> list[tuple[str, str]]:
    """What known bugs kept the checks from judging, as pairs of a check and a text."""
    return _by_check(run, BLOCKED)


def unread_files(run: Run) -> list[Note]:
    """One note for each file or folder that the source checks could not read."""
    return list(dict.fromkeys(_notes(run, NOT_READ)))


def _out_of_reach(run: Run) -> Iterator[str]:
    """Name the features that the laws cannot exercise, from notes of the form "A, B: reason"."""
    by_reason: dict[str, list[str]] = {}
    for note in _notes(run, "out of reach"):
        names, _, reason = note.text.partition(": ")
        by_reason.setdefault(reason, []).append(names)
    for reason, lists in by_reason.items():
        features = {name for names in lists for name in names.split(", ")}
        if reason and len(features) > _MAX_FEATURES_NAMED:
            yield f"{len(features)} features ({reason})"
        else:
            yield from lists


def _once_for_all_checks(run: Run, label: str) -> list[str]:
    """Give each text of the notes with this label once, after the checks that have it."""
    checks: dict[str, dict[str, None]] = {}
    for check, text in _by_check(run, label):
        checks.setdefault(text, {})[check] = None
    return [f"{', '.join(names)}: {text}" for text, names in checks.items()]


def _by_check(run: Run, label: str) -> list[tuple[str, str]]:
    return [
        (check.check, note.text)
        for check in run.checks
        for note in check.notes
        if note.label == label
    ]


def _fact(label: str, values: Iterable[str]) -> Fact:
    return Fact(label, tuple(dict.fromkeys(filter(None, values))))


def _notes(run: Run, label: str) -> list[Note]:
    return [note for check in run.checks for note in check.notes if note.label == label]


def _models_without_verdict(models: Sequence[ModelResult]) -> list[Fact]:
    """One fact for each reason, as that is a sentence. It does not affect the verdict."""
    labels = {"not-run": "not run", "inconclusive": "no verdict"}
    names: dict[tuple[str, str], list[str]] = {}
    for model in models:
        if model.verdict in labels:
            key = labels[model.verdict], model.reason or "no reason was given"
            names.setdefault(key, []).append(model.name)
    return [
        Fact(label, (f"{', '.join(group)}: {reason}",)) for (label, reason), group in names.items()
    ]


def _hidden_warnings(run: Run) -> list[Fact]:
    if not (hidden := run.stats.get("hidden_warnings")):
        return []
    advice = "which mtpcheck scan --all-warnings lists"
    return [Fact("hidden", remark=f"{count(hidden, 'doubtful warning')}, {advice}")]


def _device(run: Run) -> list[Fact]:
    engine = run.engine
    if run.checks and all(check.check in SOURCE_CHECKS for check in run.checks):
        return [Fact("device", remark="none; the source was read, and the engine did not run")]
    if engine is None:
        return []
    if engine.device is None:
        return [Fact("device", remark="none; the engine did not start")]
    remarks = []
    if engine.stand_ins:
        remarks.append(f"with {count(len(engine.stand_ins), 'stand-in')} for parts of the engine")
    if engine.device == "cpu":
        remarks.append("nothing ran on a GPU")
    return [Fact("device", (engine.device,), "; ".join(remarks))]
