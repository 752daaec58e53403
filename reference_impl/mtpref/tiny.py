"""Write a tiny seeded checkpoint with an MTP layer: `python -m mtpref.tiny FAMILY DIR`."""

import argparse
from pathlib import Path

from mtpref.models._tiny import TINY_FAMILIES, tiny_config, write_checkpoint

__all__: list[str] = []


def _main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m mtpref.tiny",
        description="Write a tiny seeded checkpoint with an MTP layer.",
    )
    parser.add_argument("family", choices=TINY_FAMILIES)
    parser.add_argument("dir", type=Path, help="a new or empty folder")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--layers", type=int, default=2, help="of the target (default 2)")
    parser.add_argument(
        "--hidden-size", type=int, default=128, help="a multiple of 16 (default 128)"
    )
    parser.add_argument("--mtp-layers", type=int, default=1, help="default 1")
    parser.add_argument("--shards", type=int, default=1, help="safetensors files (default 1)")
    args = parser.parse_args(argv)
    if min(args.layers, args.hidden_size, args.mtp_layers, args.shards) < 1:
        parser.error("--layers, --hidden-size, --mtp-layers and --shards must be at least 1")
    if args.hidden_size % 16:
        parser.error(f"--hidden-size must be a multiple of 16, not {args.hidden_size}")
    config = tiny_config(
        args.family, layers=args.layers, hidden_size=args.hidden_size, mtp_layers=args.mtp_layers
    )
    try:
        if args.dir.exists() and any(args.dir.iterdir()):
            parser.error(f"{args.dir} is not empty, and nothing in it is overwritten")
        write_checkpoint(args.dir, config, args.seed, args.shards)
    except OSError as error:
        parser.error(f"cannot write to {args.dir}: {error.strerror or error}")
    print(f"wrote a {args.family} checkpoint to {args.dir}")


if __name__ == "__main__":
    _main()
