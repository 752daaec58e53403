"""Measures how many of a scan's errors are real, and how many calls it resolves."""

import csv
import re
import sysconfig
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

from trees import Tree

from mtpcheck._internal.static.infer.receivers import Receivers
from mtpcheck._internal.static.rules.hidden_warnings import SHOWN
from mtpcheck._internal.static.scan import Scanner, scan

LABELS = Path(__file__).with_name("labels.tsv")
WARNING_LABELS = Path(__file__).with_name("warning_labels.tsv")


def precision(title: str, paths: Sequence[Path], root: Path) -> Iterator[str]:
    """Compare a tree's errors with `labels.tsv`. An error without a label counts as false."""
    with LABELS.open(newline="") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["tree"] == title]
    labels = {(row["path"], int(row["line"])): row["label"] for row in rows}
    run = scan(paths, ["calls", "aliasing", "init"], root=root)
    errors = run.errors
    tally = Counter(
        labels.get((error.path or "", error.line or 0), "unlabelled") for error in errors
    )
    share = f" ({tally['real'] / len(errors):.0%})" if errors else ""
    unlabelled = (error for error in errors if (error.path, error.line) not in labels)
    yield from (f"  unlabelled: {error.path}:{error.line} {error.message}" for error in unlabelled)
    yield f"{title}: {tally['real']} of {len(errors)} errors are real{share}; {dict(tally)}"
    for rule, count in sorted(Counter(error.rule for error in errors).items()):
        places = [(error.path or "", error.line or 0) for error in errors if error.rule == rule]
        yield f"  {rule}: {sum(labels.get(place) == 'real' for place in places)} of {count}"
    shown, hidden = len(run.findings) - len(errors), run.stats["hidden_warnings"]
    yield f"{title}: {shown} warnings, and {hidden} hidden ones"


def warnings() -> Iterator[str]:
    """Tally the labelled sample of warnings by kind, beside whether a scan shows that kind."""
    with WARNING_LABELS.open(newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    for kind, count in Counter(row["kind"] for row in rows).most_common():
        real = sum(row["label"] == "real" for row in rows if row["kind"] == kind)
        yield f"{real} of {count} are real, {'shown' if kind in SHOWN else 'hidden'}: {kind}"


def engines(trees: Sequence[Tree]) -> Iterator[str]:
    for tree in trees:
        yield from precision(tree.title, [tree.root], tree.root)


def libraries() -> Iterator[str]:
    """Measure precision on well-tested code, where an error is likely to be false."""
    for name in ("torch", "transformers"):
        installed = metadata.distribution(name)
        root = Path(str(installed.locate_file("")))
        yield from precision(f"{name} {installed.version.partition('+')[0]}", [root / name], root)
    standard = Path(sysconfig.get_path("stdlib"))
    yield from precision(f"Python {sysconfig.get_python_version()}", [standard], standard)


def resolution(trees: Sequence[Tree]) -> Iterator[str]:
    """Bound the share of calls into the tree that are resolved.

    Where an unresolved call goes is not known. The lower bound counts it as a call into the tree if
    the tree defines its name at all. The upper bound leaves out the names that lists, dictionaries,
    tensors and the like also have.
    """
    for tree in trees:
        scanner = Scanner([tree.root / folder for folder in tree.core], root=tree.root)
        records = scanner.scan(["calls"], record=lambda name: True).records
        defined = _defined_names(tree.root / tree.package)
        resolved = sum(record.status in ("bound", "failed") for record in records)
        doubtful = [
            record.name
            for record in records
            if record.status == "unresolved" and record.name in defined
        ]
        distinctive = [name for name in doubtful if not Receivers.is_common_method(name)]
        low, high = (resolved / (resolved + len(names)) for names in (doubtful, distinctive))
        yield f"{tree.title}: {resolved:,} resolved, {low:.1%} to {high:.1%}"


def _defined_names(package: Path) -> set[str]:
    pattern = re.compile(rb"^\s*(?:async )?(?:def|class) (\w+)", re.M)
    return {
        name.decode()
        for file in package.rglob("*.py")
        for name in pattern.findall(file.read_bytes())
    }
