"""Runs FastDeploy's own tests of its operators through the CUDA interpreter, on several commits.

Exits with 1 if a file of tests does not pass.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "harness/tests"))

from mtpcheck._internal.install.environments import python_for
from mtpcheck._internal.install.sources import git_source
from mtpcheck_testkit.operator_tests import operator_test_outcomes, problems_in

COMMITS = ["564c78d78", "e53f5184a", "41677b9a6"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commits", nargs="*", metavar="COMMIT", default=COMMITS)
    has_failed = False
    for commit in parser.parse_args().commits:
        python, tree = python_for("fastdeploy"), git_source("fastdeploy", commit)
        with tempfile.TemporaryDirectory() as scratch:
            outcomes = operator_test_outcomes(python, tree, commit, Path(scratch))
        problems = problems_in(outcomes)
        passed = [outcome for name, outcome in outcomes.items() if name not in problems]
        tests = sum(outcome["ran"] for outcome in passed)
        print(f"{commit}: {len(passed)} of {len(outcomes)} files pass, with {tests} tests")
        for name, problem in problems.items():
            print(f"  {name}: {problem}")
        has_failed |= bool(problems) or not outcomes
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
