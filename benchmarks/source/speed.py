"""Measures the wall time and memory of a scan, beside those of the type checkers."""

import ast
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil
import type_checkers
from trees import Tree

from mtpcheck._internal.results.model import SOURCE_CHECKS
from mtpcheck._internal.static.scan import scan

# Each edit inserts a line at the top of a method. It is given as the file, the method and the line.
_EDITS = {
    "a call added": ("v1/worker/gpu/model_runner.py", "execute_model", "self.get_model()"),
    "a field added to the configuration": ("config/vllm.py", "__post_init__", "self.added_{} = 1"),
}
_TIMEOUT_SECONDS = 120
_AROUND_FAILING_STATEMENTS = """
def step(batch, depth): return 1, 2, 3
class Base:
    def propose(self, batch): ...
class Eagle(Base):
    def propose(self, batch, depth): ...
def run(proposer: Base, depth):
    step(0, depth)
"""
_FAILING_STATEMENTS = {
    "a function": "step({})",
    "one of two classes": "proposer.propose({})",
    "an attribute": "proposer.field_{}",
    "unpacking": "a, b = step({}, 1)",
}


class Cost(NamedTuple):
    seconds: float
    gib: float
    cpu_seconds: float = 0.0


def cost(command: Sequence[str], folder: Path, cache: Path | None = None) -> Cost:
    """Run a command. Its memory is the peak proportional set size, with its children's."""
    environment = {**os.environ, "MTPCHECK_CACHE": str(cache)}
    quiet, peak, started = subprocess.DEVNULL, 0, time.perf_counter()
    cpu_before = _cpu_of_children()
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=quiet, stderr=quiet)
    while True:
        try:
            status = process.wait(timeout=0.5)
            break
        except subprocess.TimeoutExpired:
            peak = max(peak, _memory(process.pid))
        if time.perf_counter() - started > _TIMEOUT_SECONDS:
            process.kill()
            process.wait()
            return Cost(math.inf, peak / 2**30)
    if status not in (0, 1) or not peak:
        raise RuntimeError(f"{command} gave status {status}, or ended at once")
    return Cost(time.perf_counter() - started, peak / 2**30, _cpu_of_children() - cpu_before)


def _cpu_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _memory(pid: int) -> int:
    try:
        process = psutil.Process(pid)
        return sum(member.memory_full_info().pss for member in (process, *process.children(True)))
    except psutil.Error:
        return 0


def _scan(*paths: str) -> list[str]:
    return [sys.executable, "-m", "mtpcheck", "scan", *paths, "--format", "json"]


def _insert(file: Path, method: str, statement: str) -> None:
    lines = file.read_text().splitlines(keepends=True)
    nodes = ast.walk(ast.parse("".join(lines)))
    first = next(
        node for node in nodes if isinstance(node, ast.FunctionDef) and node.name == method
    ).body[0]
    lines.insert(first.lineno - 1, f"{' ' * first.col_offset}{statement}\n")
    file.write_text("".join(lines))


def speed(tree: Tree, peers: Sequence[str], repeats: int) -> Iterator[str]:
    """Time a cold scan and two edits. The tools alternate, so background load hits all alike."""
    costs: dict[str, list[Cost]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        root, package = Path(scratch), tree.package
        shutil.copytree(tree.root / package, root / package)
        for turn in range(repeats):
            cache = root / f"cache-{turn}"
            runs = {"ty": cost(type_checkers.command("ty", [package]), root)}
            runs["cold scan"] = cost(_scan(package), root, cache)
            for name, (path, method, line) in _EDITS.items():
                _insert(root / package / path, method, line.format(turn))
                runs[name] = cost(_scan(package), root, cache)
            for peer in (peer for peer in peers if peer != "ty" and turn == repeats - 1):
                runs[peer] = cost(type_checkers.command(peer, [package]), root)
            for name, run in runs.items():
                costs.setdefault(name, []).append(run)
    baseline = statistics.median(run.seconds for run in costs["ty"])
    for name, measured in costs.items():
        seconds = statistics.median(run.seconds for run in measured)
        all_times = ", ".join(f"{run.seconds:.1f}" for run in measured)
        peak = max(run.gib for run in measured)
        if seconds == math.inf:
            yield f"{name}: stopped after {_TIMEOUT_SECONDS} s; {peak:.2f} GiB by then"
            continue
        ratio = seconds / baseline
        yield f"{name}: {seconds:.1f} s ({all_times}), {ratio:.2f} of ty; {peak:.2f} GiB"
        cpu, ty_cpu = (statistics.median(r.cpu_seconds for r in costs[key]) for key in (name, "ty"))
        yield f"{name}: {cpu:.1f} s of CPU time, {cpu / ty_cpu:.2f} of ty"


def many_findings() -> Iterator[str]:
    """Compare 2,000 findings in one function with 100, without Python's time to start."""
    for kind, statement in _FAILING_STATEMENTS.items():
        seconds = []
        for count in (100, 2000):
            body = "".join(f"    {statement.format(number)}\n" for number in range(count))
            with tempfile.TemporaryDirectory() as scratch:
                Path(scratch, "main.py").write_text(_AROUND_FAILING_STATEMENTS + body)
                times = []
                for _ in range(3):
                    started = time.process_time()
                    run = scan([Path(scratch)], SOURCE_CHECKS, use_cache=False, all_warnings=True)
                    times.append(time.process_time() - started)
            if len(run.findings) != count:
                raise RuntimeError(f"{kind}: {len(run.findings)} findings for {count} statements")
            seconds.append(min(times))
        few, many = seconds
        yield f"{kind}: {few:.3f} s and {many:.3f} s, {many / few:.1f} times as long"


def growth(tree: Tree, times: int = 10) -> Iterator[str]:
    """Compare a scan of one copy of a tree with a scan of many.

    Each copy is a package with its own name, so nothing is shared through imports or the cache.
    """
    with tempfile.TemporaryDirectory() as scratch:
        root, costs = Path(scratch), []
        for number in range(times):
            name = f"{tree.package}_{number}"
            for file in (tree.root / tree.package).rglob("*.py"):
                copy = root / "tree" / name / file.relative_to(tree.root / tree.package)
                copy.parent.mkdir(parents=True, exist_ok=True)
                text = file.read_bytes().replace(tree.package.encode(), name.encode())
                copy.write_bytes(text + f"\n# {name}\n".encode())
            if number in (0, times - 1):
                costs.append(cost(_scan("tree"), root, root / f"cache-{number}"))
    small, large = costs
    yield f"once: {small.seconds:.1f} s, {small.gib:.2f} GiB"
    yield f"{times} times: {large.seconds:.1f} s, {large.gib:.2f} GiB"
    yield f"time: {large.seconds / small.seconds:.1f} times as much"
    yield f"memory: {large.gib / small.gib:.1f} times as much"
