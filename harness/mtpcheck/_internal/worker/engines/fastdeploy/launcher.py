"""Makes FastDeploy's two configs with its own launcher, and starts no process.

    EngineArgs --> the scheduler's config --> the worker's command line --> the worker's config

The launcher's last act is to start the worker. Its command line is caught there, and is given to
the worker's own parser. So whatever a commit passes to its worker, or switches off on the way, is
passed or switched off here too.
"""

import dataclasses
import json
import os
import re
import shlex
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn
from unittest import mock

from mtpcheck._internal.worker.engines.definitions import find, module_with, replace_everywhere
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.engines.reflection import member

#: FastDeploy names its queues after their ports. Nothing listens on these.
_FIRST_PORT = 9923
#: The options stand between the worker's script and the redirection of its log.
_WORKER_OPTIONS = re.compile(r"\.py\s+(--.*?)(?:\s+2>.*)?$", re.DOTALL)
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|\S)+""", re.DOTALL)
_PLAIN_WORD = re.compile(r"""[^'"\\]+""")


class Configs(NamedTuple):
    """The `FDConfig` of each of FastDeploy's two processes."""

    #: For the scheduler, the token processor and the API server.
    scheduler: Any
    #: For the model runner.
    worker: Any


class RefusedConfigError(UnsupportedError):
    """One of FastDeploy's own checks does not allow these arguments."""


def worker_module() -> Any:
    return module_with("fastdeploy.worker.worker_process", "initialize_fd_config")


def takes_argument(name: str) -> bool:
    return any(field.name == name for field in dataclasses.fields(_engine_args()))


def _engine_args() -> Any:
    return find("fastdeploy.engine.args_utils", "EngineArgs", "create_engine_config")


def launch(arguments: Mapping[str, Any], model_config: Mapping[str, Any]) -> Configs:
    """Return the configs for these arguments.

    An argument that is a field of `EngineArgs` goes there. Any other, such as `dtype`, is added to
    the worker's command line. The adapter chose the arguments, so no error here is a finding.
    """
    own = {name: value for name, value in arguments.items() if takes_argument(name)}
    others = {name: value for name, value in arguments.items() if name not in own}
    _leave_ports_alone()
    try:
        with mock.patch.dict(os.environ):
            # On a CPU this variable is empty, and the launcher needs a device to name.
            os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES") or "0"
            scheduler = _engine_args()(**own).create_engine_config()
            command = _worker_command(scheduler, model_config)
            options = [*_options_of(command, arguments["model"]), *_as_options(others)]
            return Configs(scheduler, _worker_config(options))
    except UnsupportedError:
        raise
    except SystemExit as error:
        raise UnsupportedError(
            "FastDeploy's worker refuses its arguments; see worker.log"
        ) from error
    except (AssertionError, ValueError, NotImplementedError) as error:
        raise RefusedConfigError(f"FastDeploy refuses this configuration: {error}") from error
    except Exception as error:
        raise UnsupportedError(f"FastDeploy's launcher does not run here: {error!r}") from error


@cache
def _leave_ports_alone() -> None:
    """Keep the launcher from binding sockets in its search for free ports."""
    replacements = {
        "is_port_available": lambda *args, **kwargs: True,
        "find_free_ports": lambda *args, num_ports=1, **kwargs: [
            _FIRST_PORT + number for number in range(num_ports)
        ],
    }
    for name, replacement in replacements.items():
        with suppress(UnsupportedError):
            replace_everywhere("fastdeploy.utils", name, replacement)


class _WorkerStarts(BaseException):
    """Interrupts the launcher as it is about to run the command that is this error's argument."""


def _worker_command(config: Any, model_config: Mapping[str, Any]) -> str:
    """Run the launcher up to the start of its worker, and return the shell command."""
    launcher = object.__new__(find("fastdeploy.engine.engine", "LLMEngine", "from_engine_args"))
    launcher.data_processor = SimpleNamespace(
        tokenizer=_Tokenizer(model_config["vocab_size"]),
        eos_token_id_len=1,
        pad_token_id=model_config.get("pad_token_id") or 0,
    )
    launcher.cfg, launcher.engine = config, _Service(launcher.data_processor)
    launcher.do_profile = int(config.cache_config.num_gpu_blocks_override is None)

    def interrupt(process: object, args: Any, *rest: Any, **options: Any) -> NoReturn:
        raise _WorkerStarts(args if isinstance(args, str) else shlex.join(args))

    try:
        with mock.patch.object(subprocess.Popen, "__init__", interrupt):
            member(launcher, "_start_worker_service", "Popen", "speculative_config")()
    except _WorkerStarts as start:
        return str(start.args[0])
    raise UnsupportedError("FastDeploy's launcher returned, and started no worker")


def _options_of(command: str, model: str) -> list[str]:
    # The launcher does not quote the model's path, and that of the tiny model may have spaces.
    command = command.replace(f"--model {model} ", f"--model {shlex.quote(model)} ")
    if not (found := _WORKER_OPTIONS.search(command)):
        raise UnsupportedError(f"FastDeploy's launcher starts no Python script: {command:.200}")
    return list(map(_unquoted, _SHELL_WORD.findall(found[1])))


def _unquoted(word: str) -> str:
    """Remove a shell word's quotes. `shlex` is slow, so it gets only the unusual words."""
    if word.count("'") == 2 and word[0] == word[-1] == "'":
        return word[1:-1]
    return word if _PLAIN_WORD.fullmatch(word) else shlex.split(word)[0]


def _as_options(arguments: Mapping[str, Any]) -> list[str]:
    options = []
    for name, value in arguments.items():
        if value is True:
            options.append(f"--{name}")
        elif value is not False:
            options += [f"--{name}", value if isinstance(value, str) else json.dumps(value)]
    return options


def _worker_config(options: list[str]) -> Any:
    worker = worker_module()
    with mock.patch("sys.argv", ["worker", *options]):
        parsed = member(worker, "parse_args", "ArgumentParser")()
    return member(worker, "initialize_fd_config", "FDConfig", "SpeculativeConfig")(parsed)


class _Tokenizer:
    """Gives the launcher the size of the vocabulary, and has none of the tokens for thinking."""

    def __init__(self, vocab_size: int) -> None:
        self.vocab = range(vocab_size)

    def get_vocab(self) -> dict[str, int]:
        return {}

    def tokenize(self, text: str) -> list[str]:
        return []

    def encode(self, text: str, **options: Any) -> list[int]:
        return [-1]

    def convert_tokens_to_ids(self, tokens: str | list[str]) -> int | list[int]:
        return 0 if isinstance(tokens, str) else [0] * len(tokens)


class _Service:
    """Replaces `EngineService`. Its optional parts, such as limits on images, are None."""

    def __init__(self, data_processor: object) -> None:
        self.data_processor = data_processor

    def __getattr__(self, name: str) -> None:
        return None
