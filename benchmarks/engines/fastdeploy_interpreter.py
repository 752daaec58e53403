"""Times FastDeploy's interpreted operators beside the NumPy stand-ins of the release 0a394c5.

Each law runs in a copy of that release and in a copy of HEAD, with a timer around every call of an
operator. The two play somewhat different scenarios, so the stand-ins' mean time for each operator
is multiplied by the number of HEAD's calls. The script exits with 1 if a ratio is above 3.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import mean

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "laws"))

from speed import TIME_LIMIT, install_release

ENGINE = "fastdeploy@564c78d78"
TARGET = 3
#: For each revision, the file and the class through which FastDeploy calls an operator.
OPERATOR_CLASSES = {
    "0a394c5": ("backends/fastdeploy/operators/_calls.py", "Operator"),
    "HEAD": ("_internal/worker/engines/fastdeploy/operators/interpreted.py", "InterpretedOperator"),
}
TIMER = """
def _timed(self, *args, _call={operator}.__call__, **kwargs):
    import time

    started = time.perf_counter()
    result = _call(self, *args, **kwargs)
    seconds = time.perf_counter() - started
    with open({log!r}, "a") as log:
        print(self.__name__, seconds, file=log)
    return result

{operator}.__call__ = _timed
"""


def times_of_calls(revision, laws, profile, folder):
    """Return the seconds of each call, by law and by operator."""
    python, packages = install_release(revision, folder)
    (file, operator), log = OPERATOR_CLASSES[revision], folder / "calls.txt"
    with (packages / "mtpcheck" / file).open("a") as source:
        source.write(TIMER.format(operator=operator, log=str(log)))
    times = {law: defaultdict(list) for law in laws}
    for law in laws:
        command = [python, "-m", "mtpcheck", "run", ENGINE, "--checks", law, "--profile", profile]
        command += ["--seed", "0", "--out", folder / law]
        command += ["--jobs", "1"] if revision == "HEAD" else []
        subprocess.run(command, capture_output=True, cwd=folder, timeout=TIME_LIMIT)
        for name, seconds in map(str.split, log.read_text().splitlines()):
            times[law][name].append(float(seconds))
        log.unlink()
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("laws", nargs="*", default=["decoding", "sampling"], metavar="LAW")
    parser.add_argument("--profile", default="quick")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        stood_in, interpreted = (
            times_of_calls(revision, args.laws, args.profile, Path(scratch, revision))
            for revision in OPERATOR_CLASSES
        )
    print("| Law | Operators | Calls | Interpreter, s | Stand-ins, s | Ratio | Slowest |")
    print("|---" * 7 + "|")
    ratios = []
    for law in args.laws:
        calls = {name: times for name, times in interpreted[law].items() if name in stood_in[law]}
        now = sum(map(sum, calls.values()))
        then = sum(len(times) * mean(stood_in[law][name]) for name, times in calls.items())
        slowest = sorted(calls, key=lambda name: -sum(calls[name]))[:3]
        ratios.append(now / then)
        cells = [law, len(calls), sum(map(len, calls.values())), f"{now:.1f}", f"{then:.1f}"]
        cells += [f"{now / then:.1f}", ", ".join(f"{n} {sum(calls[n]):.1f} s" for n in slowest)]
        print("|", " | ".join(map(str, cells)), "|")
    return int(max(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
