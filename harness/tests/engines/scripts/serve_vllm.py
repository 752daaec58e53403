"""Runs `vllm serve` on the CPU, with mtpcheck's stand-ins.

Runs under vLLM's Python. Usage: python serve_vllm.py SCRATCH MODEL [ARGUMENT...]
"""

import os
import sys
from pathlib import Path

from mtpcheck._internal.worker.bytecode import direct_bytecode
from mtpcheck._internal.worker.engines.vllm import host

if __name__ == "__main__":
    # The engine's process inherits the stand-ins only if it is forked.
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"
    direct_bytecode(Path(sys.prefix), package=None)
    host.import_on_host(Path(sys.argv[1]))
    from vllm.entrypoints.cli.main import main

    sys.argv = ["vllm", "serve", *sys.argv[2:]]
    main()
