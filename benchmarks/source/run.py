"""Measures the source checks beside ty, pyrefly and mypy.

python benchmarks/source/run.py [PART...] [--peers ty,pyrefly,mypy]
"""

import argparse
from collections.abc import Callable, Iterator

import accuracy
import programs
import real_bugs
import seeded
import speed
from trees import fastdeploy, sglang, unseen, vllm
from type_checkers import PEERS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    parser.add_argument("--peers", default=",".join(PEERS), help="those to run; may be empty")
    parser.add_argument("--seed", type=int, default=0, help="of the seeded changes")
    parser.add_argument("--repeats", type=int, default=3, help="of each timed run")
    args = parser.parse_args()
    peers = [peer for peer in args.peers.split(",") if peer]
    parts: dict[str, Callable[[], Iterator[str]]] = {
        "listed": lambda: real_bugs.measure(real_bugs.LISTED, peers),
        "mined": lambda: real_bugs.measure(real_bugs.MINED, peers),
        "programs": programs.measure,
        "precision": lambda: accuracy.engines([fastdeploy(), vllm(), vllm("0.36.0"), sglang()]),
        "libraries": accuracy.libraries,
        "unseen": lambda: accuracy.engines(unseen()),
        "warnings": accuracy.warnings,
        "resolution": lambda: accuracy.resolution([fastdeploy(), vllm(), sglang()]),
        "seeded": lambda: seeded.measure([fastdeploy(), vllm()], peers, 500, args.seed),
        "speed": lambda: speed.speed(vllm(), peers, args.repeats),
        "growth": lambda: speed.growth(fastdeploy()),
        "findings": speed.many_findings,
    }
    for unknown in {*args.parts} - parts.keys() | {*peers} - {*PEERS}:
        parser.error(
            f"no {unknown!r}; the parts are {', '.join(parts)}; the peers {', '.join(PEERS)}"
        )
    for name in args.parts or parts:
        print(f"== {name}", flush=True)
        for line in parts[name]():
            print(line, flush=True)


if __name__ == "__main__":
    main()
