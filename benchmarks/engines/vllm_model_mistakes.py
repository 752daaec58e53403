"""Measures how many bugs `decoding` catches in vLLM's other models, draft methods and ranks.

Each mistake in vllm_model_mistakes.toml is put into a scratch copy of vLLM, which then runs the
law with seed 0 until the first finding. The name of a configuration runs it with no mistake.
"""

import argparse
import tempfile
import time
import tomllib
from pathlib import Path

from vllm_mistakes import first_finding, linked_copy, rewrite

from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.results.replay import EngineChoice

RELEASE = "vllm@0.35.0"
TIMEOUT = 60


def outcome(release, configuration, mistake, profile):
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        copy = linked_copy(release.package, Path(scratch))
        if mistake:
            old, new = mistake["old"], mistake["new"]
            rewrite(copy / mistake["file"], lambda text: text.replace(old, new, 1))
        engine = find_engine(EngineChoice(scratch, release.python, **configuration))
        log = Path(scratch, "worker.log")
        finding, cases = first_finding(engine, ["decoding"], log, profile, TIMEOUT)
    found = f"{finding.rule} in case {cases}" if finding else "no finding"
    return f"{found}, {time.monotonic() - started:.0f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="numbers of mistakes, or names of configurations")
    parser.add_argument("--profile", default="quick")
    arguments = parser.parse_args()
    data = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    configurations, release = data["configuration"], find_engine(EngineChoice(RELEASE))
    mistakes = {str(number): mistake for number, mistake in enumerate(data["mistake"], 1)}
    for key in arguments.only or [*configurations, *mistakes]:
        mistake = mistakes.get(key)
        name = mistake["configuration"] if mistake else key
        found = outcome(release, configurations[name], mistake, arguments.profile)
        title = f"{key:>2} {mistake['name']}" if mistake else "no mistake"
        print(f"{title} ({name}): {found}", flush=True)


if __name__ == "__main__":
    main()
