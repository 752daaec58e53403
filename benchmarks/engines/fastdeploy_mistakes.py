"""Measures how many injected bugs the laws catch in FastDeploy.

Each mistake in fastdeploy_mistakes.toml is put into a scratch copy of FastDeploy, which then runs
the scenarios of the `ci` profile with seed 0. FastDeploy has bugs of its own, so a mistake counts
as caught only by a scenario that passes on the unchanged commit. `batch` is the exception, because
every reorder shows a known bug there. Its findings name the field, so any new finding counts.
"""

import argparse
import sys
import tempfile
import tomllib
from functools import cache, partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "harness/tests"))

from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.search.judge import Judge
from mtpcheck._internal.search.law_run import run_law
from mtpcheck._internal.search.search import StopSearch
from mtpcheck._internal.search.witnesses import key_of
from mtpcheck_testkit.scratch import linked_copy, rewrite

COMMIT = "fastdeploy@564c78d78"
LAWS = ("decoding", "sampling", "metadata", "batch")
# These rules are checked only when all output tokens are right.
ACCEPTANCE_RULES = ("wrong-draft", "wrong-acceptance")


def with_mistake(text, mistake):
    """Replaces the first `old` that follows the mistake's `after` text with `new`."""
    start = text.index(mistake["after"])
    position = text.index(mistake["old"], start)
    return text[:position] + mistake["new"] + text[position + len(mistake["old"]) :]


@cache
def usable_scenarios(law, log):
    """Maps each scenario that can reveal a mistake to its findings on the unchanged commit."""
    explored = {}

    def stop_before_shrinking(search):
        if search.stage == "shrinking":
            raise StopSearch("explored")
        explored.update(search.judgements)

    with WorkerPool(find_engine(EngineChoice(COMMIT)), log, timeout=600) as worker:
        run_law(worker, law, "ci", 0, stop_before_shrinking)
    known = {scenario: {*map(key_of, j.findings)} for scenario, j in explored.items()}
    return {scenario: keys for scenario, keys in known.items() if law == "batch" or not keys}


def first_finding(engine, laws, log):
    """Returns the first finding that the unchanged commit lacks, and a line that describes it."""
    for law in laws:
        scenarios = usable_scenarios(law, log)
        with WorkerPool(engine, log, timeout=600) as worker:
            for number, scenario in enumerate(scenarios, 1):
                findings = Judge(worker, law).judge(scenario).findings
                for finding in (f for f in findings if key_of(f) not in scenarios[scenario]):
                    return finding, f"{law}/{finding.rule} in case {number} of {len(scenarios)}"
    return None, "MISSED"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", type=int, help="numbers of mistakes, from 1")
    only = parser.parse_args().only
    mistakes = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())["mistake"]
    unchanged, findings = find_engine(EngineChoice(COMMIT)), []
    with tempfile.TemporaryDirectory() as scratch:
        copy = linked_copy(unchanged.package, Path(scratch))
        engine = find_engine(EngineChoice(scratch, unchanged.python))
        for number, mistake in enumerate(mistakes, 1):
            if only and number not in only:
                continue
            path = copy / mistake["file"]
            before = rewrite(path, partial(with_mistake, mistake=mistake))
            laws = dict.fromkeys([mistake.get("law", LAWS[0]), *LAWS])
            finding, outcome = first_finding(engine, laws, Path(scratch, "worker.log"))
            path.write_text(before)
            findings.append((mistake, finding))
            print(f"{number:>2} {mistake['name']} ({mistake['part']}): {outcome}", flush=True)
    caught = [(mistake, finding) for mistake, finding in findings if finding]
    acceptance_only = sum(
        mistake.get("only_acceptance", False) and finding.rule in ACCEPTANCE_RULES
        for mistake, finding in caught
    )
    print(
        f"caught {len(caught)} of {len(findings)}; {acceptance_only} of them change only acceptance"
    )


if __name__ == "__main__":
    main()
