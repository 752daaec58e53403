"""Makes a scratch git checkout of a real engine, changes it, and runs `mtpcheck run` on it."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from transformations import TRANSFORMATIONS, NotHarmless, ruff

from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.results.model import Run
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.results.result_file import load_run

#: The engine that each list of changes was written for. Changes refer to its line numbers.
ENGINES = {"fastdeploy": "fastdeploy@564c78d78", "vllm": "vllm@0.35.0"}
#: The tag of the unchanged commit.
BASE = "base"
#: What a build leaves in a checkout, and git ignores.
BUILT = ("*.so", "vllm-rs", "_version.py")
TIME_LIMIT = 3600
# The user's own git settings could convert line endings, sign commits or run hooks.
GIT_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
GIT_AUTHOR = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid")


@dataclass(frozen=True)
class Outcome:
    """How one run of the command line ended."""

    status: int
    seconds: float
    #: None if it wrote no result.
    run: Run | None
    last_output: str

    @property
    def gate(self):
        return self.run.gate if self.run else None

    def problems(self):
        """List the new errors and the checks without a verdict, or say why there is no result."""
        if self.run is None:
            return [f"no result: {self.last_output}"]
        errors = [f"new {f.check}/{f.rule} at {f.path}: {f.message}" for f in self.run.errors]
        return errors + [f"{c.check} is {c.verdict}: {c.reason}" for c in self.run.undecided]

    def lines_reached(self):
        """Say how many of the changed lines ran. Only `--since` measures that."""
        patch = self.gate.patch if self.gate else ()
        reached = sum(len(file.reached) for file in patch)
        total = reached + sum(len(file.unreached) for file in patch)
        return f"{reached} of {total}" if patch else "-"


class Checkout:
    """A git repository whose tag `base` is the unchanged engine. One that exists is reused."""

    def __init__(self, name, folder):
        """`name` is a key of `ENGINES`, or any release or commit such as `vllm@0.29.0`."""
        self.name, self.root = name, folder.resolve() / "checkout"
        self.original = find_engine(EngineChoice(ENGINES.get(name, name)))
        if not (self.root / ".git/refs/tags" / BASE).exists():
            self._create()
        self.reset()

    def _create(self):
        package = self.original.package
        for source in (package, package.with_name("custom_ops")):
            if source.is_dir():
                shutil.copytree(
                    source,
                    self.root / source.name,
                    ignore=shutil.ignore_patterns("__pycache__"),
                    copy_function=_copy_or_link,
                )
        (self.root / ".gitignore").write_text("\n".join(["__pycache__/", *BUILT, ""]))
        self.git("init", "--quiet")
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", self.original.choice.engine)
        self.git("tag", BASE)

    def git(self, *arguments, stdin=None):
        command = ["git", "-C", self.root, *GIT_AUTHOR, *arguments]
        return subprocess.check_output(command, input=stdin, env=os.environ | GIT_SETTINGS).decode()

    def reset(self):
        self.git("reset", "--quiet", "--hard", BASE)
        self.git("clean", "--quiet", "--force", "-d")

    def apply(self, change):
        """Make a change the only difference from the base, and check that it left nothing stale."""
        self.reset()
        for step in change["steps"]:
            arguments = dict(step)
            TRANSFORMATIONS[arguments.pop("do")](self, **arguments)
        self.git("add", "--all")
        self._check_staged_files()
        match change.get("state", "unstaged"):
            case "unstaged":
                self.git("reset", "--quiet")
            case "committed":
                self.git("commit", "--quiet", "--message", change["name"])
            case state:
                assert state == "staged", f"{change['name']} has the unknown state {state!r}"

    def _check_staged_files(self):
        rows = self.git("diff", "--staged", "--name-status", "--find-renames").splitlines()
        if not rows:
            raise NotHarmless("it changes nothing")
        for status, *paths in (row.split("\t") for row in rows):
            if status == "D" or not paths[-1].endswith(".py"):
                continue
            after = (self.root / paths[-1]).read_text()
            compile(after, paths[-1], "exec")
            if undefined := _undefined_names(after):
                before = "" if status == "A" else self.git("show", f"{BASE}:{paths[0]}")
                if new := undefined - _undefined_names(before):
                    raise NotHarmless(f"{paths[-1]}: {', '.join(new)}")

    def run(self, label, *arguments, until=lambda run: False):
        """Run the command line as a user would. Its report goes to reports/LABEL.

        The run is stopped, as by Ctrl-C, once `until` is true of the result so far.
        """
        out = self.root.with_name("reports") / label
        shutil.rmtree(out, ignore_errors=True)
        out.parent.mkdir(exist_ok=True)
        command = [sys.executable, "-m", "mtpcheck", "run", self.root, "--out", out]
        command += ["--python", self.original.python, *arguments]
        log, result, started = out.with_name(f"{label}.log"), out / "result.json", time.monotonic()
        with (
            log.open("w") as output,
            subprocess.Popen(command, cwd=self.root, stdout=output, stderr=output) as process,
        ):
            while not _ends_within(process, seconds=2):
                is_late = time.monotonic() - started > TIME_LIMIT
                if is_late or (result.exists() and until(load_run(result))):
                    process.terminate()
                    break
        seconds = time.monotonic() - started
        last_output = log.read_text().strip().rpartition("\n")[2]
        run = load_run(result) if result.exists() else None
        return Outcome(process.returncode, seconds, run, last_output)


def _ends_within(process, seconds):
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        return False
    return True


def _copy_or_link(source, target):
    """Link compiled files, which are large and never changed. Copy all others."""
    if Path(source).suffix == ".so" and Path(source).stat().st_dev == _device_of(target):
        os.link(source, target)
    else:
        shutil.copy2(source, target)


def _device_of(new_file):
    return Path(new_file).parent.stat().st_dev


def _undefined_names(source):
    options = ("--select", "F821,F822,F823", "--ignore-noqa", "--exit-zero", "--output-format=json")
    return Counter(problem["message"] for problem in json.loads(ruff(source, "check", *options)))


def add_common_options(parser):
    parser.add_argument("engines", nargs="*", metavar="ENGINE", help="default: fastdeploy vllm")
    parser.add_argument("--checks", metavar="A,B", help="default: all")
    add_run_options(parser, profile="ci")


def add_run_options(parser, profile):
    parser.add_argument("--profile", default=profile, help=f"default: {profile}")
    parser.add_argument("--jobs", default="2", metavar="N", help="default: 2")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep checkouts and reports here")


def parse_bug_options(description, bugs, profile):
    """Read the command line of a benchmark that gates `decoding` on each of some named bugs."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("bugs", nargs="*", metavar="BUG", help=f"of {', '.join(bugs)}")
    add_run_options(parser, profile)
    parser.set_defaults(checks="decoding")
    args = parser.parse_args()
    if unknown := set(args.bugs) - set(bugs):
        parser.error(f"no bug is called {min(unknown)}")
    return args


def chosen_engines(parser, args):
    if unknown := [name for name in args.engines if name not in ENGINES]:
        parser.error(f"no engine is called {unknown[0]}; choose from {', '.join(ENGINES)}")
    return args.engines or list(ENGINES)


def run_options(args):
    """Return the options that every run of a benchmark passes on to mtpcheck."""
    checks = ["--checks", args.checks] if args.checks else []
    return ["--profile", args.profile, "--jobs", args.jobs, *checks]


def print_row(*cells):
    texts = (" ".join(str(cell).replace("|", "/").split()) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def print_header(*titles):
    print_row(*titles)
    print("|---" * len(titles) + "|", flush=True)
