"""Puts each mistake of vllm_mistakes.toml into a scratch copy of vLLM, and runs the laws on it.

The scenarios are those of the `ci` profile with seed 0, up to the first finding. What the
unchanged release shows too is not counted.
"""

import argparse
import os
import shutil
import tempfile
import time
import tomllib
from pathlib import Path

from mtpcheck.backends._engines import find_engine
from mtpcheck.laws._search import StopSearch
from mtpcheck.results._replay import EngineChoice
from mtpcheck.runs._law_run import run_law
from mtpcheck.runs._worker import Worker

RELEASE = "vllm@0.29.0"
KNOWN = "allowed_token_ids_mask"  # in the older runner's batch; see docs/findings.md


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def first_finding(engine, laws, log):
    """The law, its finding, and how many scenarios that took."""
    found = []

    def stop_at_a_finding(search):
        for judgement in search.judgements.values():
            for finding in judgement.findings:
                if KNOWN not in finding.subject:
                    found.append((finding, len(search.judgements)))
                    raise StopSearch("found")

    with Worker(engine, log, timeout=600) as worker:
        for law in laws:
            run_law(worker, law, "ci", 0, stop_at_a_finding)
            if found:
                return found[0]
    return None, 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", type=int, help="numbers of mistakes, from 1")
    only = parser.parse_args().only
    mistakes = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())["mistake"]
    release, caught = find_engine(EngineChoice(RELEASE)), 0
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(release.package, Path(scratch, "vllm"), copy_function=link_or_copy)
        for number, mistake in enumerate(mistakes, 1):
            if only and number not in only:
                continue
            path, started = copy / "v1" / mistake["file"], time.monotonic()
            sound = path.read_text()
            assert mistake["old"] in sound, mistake["name"]
            path.unlink()  # it is a link to the release's own
            path.write_text(sound.replace(mistake["old"], mistake["new"], 1))
            choice = EngineChoice(scratch, release.python, args={"runner": mistake["runner"]})
            laws = dict.fromkeys([mistake["law"], "decoding", "sampling", "batch"])
            finding, cases = first_finding(find_engine(choice), laws, Path(scratch, "worker.log"))
            path.write_text(sound)
            caught += finding is not None
            outcome = f"{finding.check}/{finding.rule} in case {cases}" if finding else "MISSED"
            kind = f"{mistake['runner']} {mistake['part']}"
            kind += ", only acceptance" * mistake.get("only_acceptance", False)
            seconds = time.monotonic() - started
            print(f"{number:>2} {mistake['name']} ({kind}): {outcome}, {seconds:.0f} s", flush=True)
    print(f"caught {caught} of {len(only or mistakes)}")


if __name__ == "__main__":
    main()
