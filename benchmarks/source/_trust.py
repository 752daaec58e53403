"""How much of what the scan says is true, and how much of a tree it understands."""

import csv
import re
import sysconfig
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

from _trees import Tree

from mtpcheck._internal.static.infer.receivers import Receivers
from mtpcheck._internal.static.scan import Scanner, scan

LABELS = Path(__file__).with_name("labels.tsv")


def precision(title: str, paths: Sequence[Path], root: Path) -> Iterator[str]:
    """An error without a label counts as false."""
    with LABELS.open(newline="") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["tree"] == title]
    labels = {(row["path"], int(row["line"])): row["label"] for row in rows}
    run = scan(paths, ["calls", "aliasing", "init"], root=root)
    errors = run.errors
    tally = Counter(labels.get((each.path or "", each.line or 0), "unlabelled") for each in errors)
    share = f" ({tally['real'] / len(errors):.0%})" if errors else ""
    new = (each for each in errors if (each.path, each.line) not in labels)
    yield from (f"  unlabelled: {each.path}:{each.line} {each.message}" for each in new)
    yield f"{title}: {tally['real']} of {len(errors)} errors are real{share}; {dict(tally)}"
    yield f"{title}: {len(run.findings) - len(errors)} warnings"


def engines(trees: Sequence[Tree]) -> Iterator[str]:
    for tree in trees:
        yield from precision(tree.title, [tree.root / tree.package], tree.root)


def libraries() -> Iterator[str]:
    """Code that is well tested, so that an error is likely to be false."""
    for name in ("torch", "transformers"):
        installed = metadata.distribution(name)
        root = Path(str(installed.locate_file("")))
        yield from precision(f"{name} {installed.version.partition('+')[0]}", [root / name], root)
    standard = Path(sysconfig.get_path("stdlib"))
    yield from precision(f"Python {sysconfig.get_python_version()}", [standard], standard)


def resolution(trees: Sequence[Tree]) -> Iterator[str]:
    """Where an unresolved call goes is not known, so the share has two bounds.

    The lower counts it as a call into the tree if the tree defines its name at all. The upper
    leaves out the names that lists, dictionaries, tensors and the like have too.
    """
    for tree in trees:
        scanner = Scanner([tree.root / folder for folder in tree.core], root=tree.root)
        records = scanner.scan(["calls"], record=lambda name: True).records
        defined = _defined_names(tree.root / tree.package)
        resolved = sum(record.status in ("bound", "failed") for record in records)
        doubtful = [r.name for r in records if r.status == "unresolved" and r.name in defined]
        telling = [name for name in doubtful if not Receivers.is_everyday(name)]
        low, high = (resolved / (resolved + len(names)) for names in (doubtful, telling))
        yield f"{tree.title}: {resolved:,} resolved, {low:.1%} to {high:.1%}"


def _defined_names(package: Path) -> set[str]:
    pattern = re.compile(rb"^\s*(?:async )?(?:def|class) (\w+)", re.M)
    return {
        name.decode()
        for file in package.rglob("*.py")
        for name in pattern.findall(file.read_bytes())
    }
