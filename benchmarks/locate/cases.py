"""The planted bugs on which locating is measured, and their split into two halves."""

import hashlib
import shutil
import sys
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "harness/tests"))
sys.path.append(str(Path(__file__).resolve().parents[1] / "engines"))

import fastdeploy_mistakes
import vllm_mistakes

from mtpcheck._internal.commands.faults.definitions import inject, load_faults
from mtpcheck._internal.results.model import LAWS
from mtpcheck_testkit.kernel_changes import KERNEL_BUGS
from mtpcheck_testkit.scratch import linked_copy, rewrite

ENGINES = {
    "reference": "reference",
    "vllm": vllm_mistakes.RELEASE,
    "fastdeploy": fastdeploy_mistakes.COMMIT,
}


@dataclass(frozen=True)
class Case:
    name: str
    engine: str
    #: The law that catches it.
    law: str
    #: Takes the engine's package and an empty folder, and makes the faulty copy in that folder.
    plant: Callable[[Path, Path], object]
    args: dict[str, str] = field(default_factory=dict)

    @property
    def half(self):
        """A hash of the name decides, so that nobody chooses."""
        return ("development", "held-out")[hashlib.sha256(self.name.encode()).digest()[0] % 2]


def all_cases():
    cases = [
        Case(fault.name, "reference", laws[0], partial(inject, fault.edits))
        for fault in load_faults()
        if (laws := [check for check in fault.expected if check in LAWS])
    ]
    for number, mistake in enumerate(_mistakes(vllm_mistakes), 1):
        plant, args = partial(_plant_in_vllm, mistake), {"runner": mistake["runner"]}
        cases.append(Case(f"vllm-{number}", "vllm", mistake["law"], plant, args))
    for number, mistake in enumerate(_mistakes(fastdeploy_mistakes), 1):
        plant, law = partial(_plant_in_fastdeploy, mistake), mistake.get("law", "decoding")
        cases.append(Case(f"fastdeploy-{number}", "fastdeploy", law, plant))
    for name, change in KERNEL_BUGS.items():
        plant = partial(_plant_in_kernels, change)
        cases.append(Case(f"fastdeploy-{name}", "fastdeploy", "decoding", plant))
    return cases


def _mistakes(module):
    return tomllib.loads(Path(module.__file__).with_suffix(".toml").read_text())["mistake"]


def _plant_in_vllm(mistake, package, root):
    vllm_mistakes.apply(mistake, linked_copy(package, root))


def _plant_in_fastdeploy(mistake, package, root):
    path = _copy_with_kernels(package, root) / mistake["file"]
    rewrite(path, partial(fastdeploy_mistakes.with_mistake, mistake=mistake))


def _plant_in_kernels(change, package, root):
    _copy_with_kernels(package, root)
    change(root)


def _copy_with_kernels(package, root):
    """`linked_copy` only links to the kernels' folder, so an edit would reach the original."""
    copy, kernels = linked_copy(package, root), root / "custom_ops"
    original = kernels.resolve()
    kernels.unlink()
    shutil.copytree(original, kernels)
    return copy
