"""Load a checkpoint with FastDeploy's own loader. Runs under FastDeploy's Python, with no mtpref.

Usage: python fastdeploy_weights.py SCRATCH CHECKPOINT; writes SCRATCH/values.npy, with every
value that the target's and the MTP model's parameters then hold.
"""

import copy
import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np

from mtpcheck._internal.worker.engines.fastdeploy import host


def load(folder):
    from fastdeploy.model_executor.model_loader import get_model_loader
    from fastdeploy.spec_decode.mtp import MTPProposer
    from fastdeploy.worker.worker_process import initialize_fd_config, parse_args

    head = folder / "mtp" if (folder / "mtp").exists() else folder
    words = (
        "worker --dtype float32 --max_model_len 64 --ori_vocab_size 256 --load_choices default_v1"
    )
    words = [*words.split(), "--model", str(folder)]
    words += ["--speculative_config", json.dumps({"method": "mtp", "model": str(head)})]
    words += ["--graph_optimization_config", json.dumps({"use_cudagraph": False})]
    with mock.patch("sys.argv", words):
        config = initialize_fd_config(parse_args())
    loader = get_model_loader(config.load_config)
    target = loader.load_model(config)
    head_config = copy.deepcopy(config)

    # The proposer's constructor would also allocate its batch. Only its view of the config counts.
    proposer = mock.Mock(
        model_config=head_config.model_config,
        speculative_config=head_config.speculative_config,
        num_main_model_layers=config.model_config.num_hidden_layers,
    )
    MTPProposer._update_mtp_config(proposer, target)
    return target, loader.load_model(head_config)


def main():
    scratch = Path(sys.argv[1])
    host.import_on_host(scratch)
    parameters = {id(p): p for model in load(Path(sys.argv[2])) for p in model.parameters()}
    values = [parameter.numpy().ravel() for parameter in parameters.values()]
    np.save(scratch / "values.npy", np.concatenate(values))


if __name__ == "__main__":
    main()
