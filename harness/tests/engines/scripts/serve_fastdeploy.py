"""FastDeploy's API server on the CPU. Runs under FastDeploy's own Python.

Its routes, request processing and replies are its own. Behind them is mtpcheck's engine of one
thread, with its stand-ins, in place of FastDeploy's processes and the ZeroMQ sockets between them.

Usage: python serve_fastdeploy.py SCRATCH MODEL PORT VERIFY_STRATEGY, with the key in FD_API_KEY
"""

import asyncio
import json
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from mtpcheck._internal.worker.bytecode import direct_bytecode
from mtpcheck._internal.worker.engines.fastdeploy import host
from mtpcheck._internal.worker.engines.fastdeploy.config import WorkerArguments

ROWS, LENGTH = 8, 128


def make_engine(model, strategy):
    from mtpcheck._internal.worker.engines.fastdeploy.engine import Engine
    from mtpcheck._internal.worker.engines.fastdeploy.model_loaders import CheckpointLoader
    from mtpcheck._internal.worker.engines.fastdeploy.runner import make_runner

    arguments = WorkerArguments(model, {"verify_strategy": strategy})
    # A cached prefix changes the drafts, and FastDeploy's penalties wrongly depend on those.
    configs = arguments.configs(
        2, rows=ROWS, tokens=LENGTH, enable_logprob=True, enable_prefix_caching=False
    )
    loader = CheckpointLoader(arguments.model_config["vocab_size"])
    return Engine(configs.scheduler, make_runner(configs.worker, loader, False), None)


def submit(engine, task):
    from fastdeploy.engine.request import Request

    from mtpcheck._internal.worker.engines.fastdeploy.requests import set_timestamps

    request = Request.from_dict(json.loads(json.dumps(task)))
    set_timestamps(request)
    engine.scheduler.add_request(request)


async def turn_over(engine, queues):
    from fastdeploy.inter_communicator.zmq_server import _msgpack_default
    from fastdeploy.utils import get_base_request_id

    while True:
        await asyncio.sleep(0 if queues else 0.005)
        # A stream gets its queue a moment after its request is sent.
        if queues and all(get_base_request_id(n) in queues for n in engine.scheduler.requests):
            engine.schedule()
            for result in engine.execute():
                sent = json.loads(json.dumps(result.to_dict(), default=_msgpack_default))
                queues[get_base_request_id(result.request_id)].put_nowait([sent])


async def serve(model, port, strategy):
    engine = make_engine(model, strategy)
    for absent in ("aiozmq", "gunicorn.app.base"):  # for the sockets, and for the processes
        sys.modules[absent] = SimpleNamespace(BaseApplication=object)
    sys.argv[1:] = ["--model", model]
    import uvicorn
    from fastdeploy.entrypoints import engine_client
    from fastdeploy.entrypoints.openai import api_server as api

    with mock.patch.object(engine_client, "IPCSignal"):
        client = engine_client.EngineClient(port, port, engine.config)
    # The tiny checkpoint names its end token in its config, and FastDeploy asks the tokenizer.
    client.data_processor.eos_token_ids = [client.fd_config.model_config.eos_token_id]
    client.check_model_weight_status = lambda: False
    client.zmq_client = SimpleNamespace(send_json=lambda task: submit(engine, task))
    client.connection_manager.lock = asyncio.Lock()
    state = api.app.state
    state.engine_client, state.dynamic_load_weight = client, False
    state.model_handler = api.OpenAIServingModels([api.ModelPath("tiny", model)], LENGTH, None)
    state.completion_handler = api.OpenAIServingCompletion(
        client, state.model_handler, port, None, -1
    )
    server = uvicorn.Server(uvicorn.Config(api.app, "127.0.0.1", int(port), lifespan="off"))
    await asyncio.gather(server.serve(), turn_over(engine, client.connection_manager.request_map))


if __name__ == "__main__":
    direct_bytecode(Path(sys.prefix), package=None)
    host.import_on_host(Path(sys.argv[1]))
    asyncio.run(serve(*sys.argv[2:]))
