"""Measures how many injected bugs the laws catch in vLLM.

Each mistake in vllm_mistakes.toml is put into a scratch copy of vLLM, which then runs the scenarios
of the `ci` profile with seed 0 until the first finding. A finding that the unchanged release has
too is not counted.
"""

import argparse
import sys
import tempfile
import time
import tomllib
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "harness/tests"))

from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.search.law_run import run_law
from mtpcheck._internal.search.search import StopSearch
from mtpcheck_testkit.scratch import linked_copy, rewrite

RELEASE = "vllm@0.29.0"
LAWS = ("decoding", "sampling", "batch")
# The subject of the release's own bug in the v1 runner's batch; see docs/findings.md.
KNOWN_BUG = "allowed_token_ids_mask"


def apply(edit, package):
    """Edit one file of the package. Return the file's path and its text before the edit."""
    path = package / "v1" / edit["file"]
    return path, rewrite(path, lambda text: text.replace(edit["old"], edit["new"], 1))


def first_finding(engine, laws, log, profile="ci", timeout=600):
    """Return the first new finding, and how many scenarios its law ran to reach it."""
    found = []

    def stop_at_a_finding(search):
        for scenario, judgement in search.judgements.items():
            if getattr(scenario, "hostile", None):  # The release fails these; see docs/findings.md.
                continue
            for finding in judgement.findings:
                if KNOWN_BUG not in finding.subject:
                    found.append((finding, len(search.judgements)))
                    raise StopSearch("found")

    with WorkerPool(engine, log, timeout=timeout, preload=list(laws)) as pool:
        for law in laws:
            result, _ = run_law(pool, law, profile, 0, stop_at_a_finding)
            if found:
                return found[0]
            assert result.verdict != "not-run", result.reason
    return None, 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only", nargs="*", type=int, help="numbers of mistakes; 0 runs vLLM without one"
    )
    only = parser.parse_args().only
    edits = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    release = find_engine(EngineChoice(RELEASE))
    with tempfile.TemporaryDirectory() as scratch:
        copy = linked_copy(release.package, Path(scratch))
        for mend in edits["mend"]:
            apply(mend, copy)

        def outcome(runner, laws):
            started = time.monotonic()
            engine = find_engine(EngineChoice(scratch, release.python, args={"runner": runner}))
            finding, cases = first_finding(engine, laws, Path(scratch, "worker.log"))
            found = f"{finding.check}/{finding.rule} in case {cases}" if finding else "no finding"
            return f"{found}, {time.monotonic() - started:.0f} s"

        for runner in ("v1", "v2") if 0 in only or not only else ():
            print(f" 0 no mistake ({runner}): {outcome(runner, LAWS)}", flush=True)
        for number, mistake in enumerate(edits["mistake"], 1):
            if only and number not in only:
                continue
            path, original_text = apply(mistake, copy)
            kind = f"{mistake['runner']} {mistake['part']}"
            if mistake.get("only_acceptance"):
                kind += ", only acceptance"
            found = outcome(mistake["runner"], dict.fromkeys([mistake["law"], *LAWS]))
            print(f"{number:>2} {mistake['name']} ({kind}): {found}", flush=True)
            path.write_text(original_text)


if __name__ == "__main__":
    main()
