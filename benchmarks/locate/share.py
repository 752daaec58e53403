"""Measures how much time locating adds to a run, by timing it inside that run.

The arguments are those of `mtpcheck run`. An ENGINE that names a case of cases.py is a copy with
that bug. With one job the laws take turns, so the times of their locating add up.
"""

import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from cases import ENGINES, all_cases

from mtpcheck._internal.cli.main import main as mtpcheck
from mtpcheck._internal.commands.runner import Runner
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.results.result_file import load_run

TARGET = 0.2


def main():
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    engine, *options = sys.argv[1:]
    locating, locate = {}, Runner._locate

    def timed(self, witnesses, run, *others):
        started = time.monotonic()
        try:
            return locate(self, witnesses, run, *others)
        finally:
            locating[run.law] = locating.get(run.law, 0) + time.monotonic() - started

    with tempfile.TemporaryDirectory() as scratch, mock.patch.object(Runner, "_locate", timed):
        if case := next((case for case in all_cases() if case.name == engine), None):
            original, engine = find_engine(EngineChoice(ENGINES[case.engine])), f"{scratch}/engine"
            case.plant(original.package, Path(engine))
            options += ["--python", original.python]
            options += [f"--engine-arg={name}={value}" for name, value in case.args.items()]
        started = time.monotonic()
        mtpcheck(["run", engine, "--jobs", "1", "--out", f"{scratch}/out", *options])
        seconds = time.monotonic() - started
        findings = load_run(Path(scratch, "out/result.json")).findings
    added = sum(locating.values()) / (seconds - sum(locating.values()))
    for law, spent in locating.items():
        own = [finding for finding in findings if finding.check == law]
        with_suspects = sum(bool(finding.suspects) for finding in own)
        print(f"{law}: {spent:.1f} s for {len(own)} findings, {with_suspects} with suspects")
    print(f"The run took {seconds:.0f} s. Locating added {added:.1%}; the target is {TARGET:.0%}.")
    return int(added > TARGET)


if __name__ == "__main__":
    sys.exit(main())
