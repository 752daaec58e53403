"""Runs the laws and `compare` on FastDeploy's commits, and counts the checks that give a verdict.

    python benchmarks/engines/fastdeploy_commits.py [COMMIT ...] [--profile quick] [--keep DIR]

Without commits, it takes the last one of each week since `--start` on `--branch`, and the head of
each branch whose name matches `--heads`. It then lists each distinct failure with its commits, to
be confirmed against the source. It exits with 1 if under 90% of the checks pass or fail.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from mtpcheck._internal.install.sources import git_directory
from mtpcheck._internal.results.model import LAWS
from mtpcheck._internal.results.result_file import load_run

CHECKS = (*LAWS, "compare")
TARGET = 0.9
TIME_LIMIT = 1800


def git(*arguments):
    command = ["git", f"--git-dir={git_directory('fastdeploy')}", *arguments]
    return subprocess.check_output(command, text=True).splitlines()


def sampled_commits(args):
    options = ("--first-parent", f"--since={args.start}", "--date=format:%G-%V", "--format=%cd %h")
    last_of_week = dict(line.split() for line in reversed(git("log", *options, args.branch)))
    heads = git("for-each-ref", "--format=%(objectname:short)", f"refs/heads/{args.heads}")
    return [*last_of_week.values(), *heads]


def check(commit, out, args):
    command = [sys.executable, "-m", "mtpcheck", "run", f"fastdeploy@{commit}", "--out", out]
    command += ["--checks", ",".join(CHECKS), "--profile", args.profile, "--seed", "0"]
    command += ["--jobs", args.jobs]
    subprocess.run(command, capture_output=True, timeout=TIME_LIMIT)
    return load_run(out / "result.json")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("commits", nargs="*")
    parser.add_argument("--branch", default="564c78d78")
    parser.add_argument("--start", default="2026-02-02")
    parser.add_argument("--heads", default="*2.6")
    parser.add_argument("--profile", default="quick")
    parser.add_argument("--jobs", default="2")
    parser.add_argument("--keep", type=Path, help="keep each commit's run in this folder")
    args = parser.parse_args()
    print("| Commit | Date |", " | ".join(CHECKS), "| Seconds |\n" + "|---" * 8 + "|")
    results, failures = [], defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        for commit in args.commits or sampled_commits(args):
            start = time.monotonic()
            run = check(commit, (args.keep or Path(scratch)) / commit, args)
            verdicts = {result.check: result.verdict for result in run.checks}
            cells = [commit, *git("log", "-1", "--format=%cs", commit), *map(verdicts.get, CHECKS)]
            print("|", " | ".join(cells), f"| {time.monotonic() - start:.0f} |", flush=True)
            results += [(commit, result) for result in run.checks]
            for finding in run.errors:
                failures[f"{finding.check}/{finding.rule} {finding.subject}"].append(commit)
    undecided = [pair for pair in results if pair[1].verdict not in ("pass", "fail")]
    print(f"\n{len(results) - len(undecided)} of {len(results)} checks give a verdict.")
    for commit, result in undecided:
        print(f"{commit} {result.check}: {result.reason}")
    for failure, commits in sorted(failures.items()):
        print(f"{failure}  [{' '.join(dict.fromkeys(commits))}]")
    return 0 if len(undecided) <= (1 - TARGET) * len(results) else 1


if __name__ == "__main__":
    sys.exit(main())
