"""A running server. Its settings are fixed, and it shows whole requests but no steps."""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from functools import cached_property

import numpy as np

from mtpcheck._internal.results.outputs import Output, RequestStep
from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.tokenizer import load_tokenizer
from mtpcheck._internal.worker.engines.black_box import NEEDS_STEPS, Asked, BlackBoxSession, lacking
from mtpcheck._internal.worker.engines.generation import DecodingDriver, EngineSession
from mtpcheck._internal.worker.engines.protocol import Backend, Options, UnsupportedError
from mtpcheck._internal.worker.engines.server.address import key_variable
from mtpcheck._internal.worker.engines.server.client import Client
from mtpcheck._internal.worker.engines.server.dialects import (
    TAKES,
    acceptance,
    less_end_token,
    read_output,
    request_body,
)

_LEAST_VOCABULARY = 100  # every model has these ids
_TOPP = "FastDeploy's default verification, topp, is lossy; lossy=false says that this one is not"


class ServerBackend(Backend):
    device = "its own device"

    def __init__(self, options: Options) -> None:
        self._driver = _Driver(options)
        name = self._driver.client.quoted(self._driver.name)
        self.runner = f"{self._driver.dialect} API, model {name}"

    def decoding(self) -> DecodingDriver:
        return self._driver


class _Driver(DecodingDriver):
    def __init__(self, options: Options) -> None:
        assert options.url is not None
        self._settings = settings = options.engine_args
        self._concurrency = settings.get("concurrency", 8)
        limits = settings.get("timeout", 50), settings.get("retries", 3), self._concurrency
        self.client = Client(options.url, *limits, key_variable(settings))
        self.name, self.dialect = self._identify(settings.get("name"))
        self._ids, self._vocab_size = _vocabulary(options.model)
        self._unsupported = dict.fromkeys(NEEDS_STEPS, "a server's settings and steps are its own")
        lacks = lacking([f.name for f in fields(Params)], TAKES[self.dialect])
        self._unsupported |= dict.fromkeys(lacks, f"not in the {self.dialect} API")
        if "draft_logprobs" not in lacks and not self._sends_draft_logprobs():
            self._unsupported["draft_logprobs"] = "the server was started without them"

    @cached_property
    def capabilities(self) -> DecodingCapabilities:  # type: ignore[override]
        lossy = _TOPP if self.dialect == "fastdeploy" else None
        if "lossy" in self._settings:
            lossy = "the server was declared lossy" if self._settings["lossy"] else None
        return DecodingCapabilities(
            vocab_size=self._vocab_size,
            tolerance=self._tolerance(),
            pinned={"drafts": 0},  # Nothing here can switch speculation, or see a draft.
            unsupported=self._unsupported,
            black_box=True,
            always_speculates=True,
            stops_drafting_near_limit=self.dialect == "fastdeploy",
            cannot_ignore_eos=self.dialect != "vllm",
            lossy=lossy,
            effort=2.0,  # Without settings, many planned scenarios are one and the same.
        )

    def start(self, settings: Settings, longest: int) -> EngineSession:
        return _Session(self)

    def complete(self, asked: Sequence[Asked]) -> list[Output]:
        """All at once. Every second request is streamed, unless the user says all or none."""

        def one(number: int) -> Output:
            prompt, max_tokens, params = asked[number]
            if self.dialect == "openai":  # its tokens show only in its logprobs
                params = replace(params, logprobs=params.logprobs or 0)
            body = request_body(self.dialect, prompt, max_tokens, params)
            body |= {"model": self.name, "stream": bool(self._settings.get("stream", number % 2))}
            output = read_output(self.client.complete(body), params, self._ids)
            if self.dialect == "fastdeploy":
                output = less_end_token(output, max_tokens, params)
            return output if asked[number][2].logprobs is not None else replace(output, logprobs=[])

        with ThreadPoolExecutor(self._concurrency) as pool:
            return list(pool.map(one, range(len(asked))))

    def _tolerance(self) -> float:
        """A server does not say its dtype. One of 16 bits has logits on a coarse grid, or
        logprobs that change with the batch."""
        if "dtype" in self._settings:
            return 2e-4 if self._settings["dtype"] == "float32" else 0.5
        asked = [(range(3, 5 + 3 * n), 4, Params(logprobs=5)) for n in range(4)]
        together, alone = self.complete(asked), self.complete(asked[-1:])
        tops = [entry.top_logprobs for output in together for entry in output.logprobs]
        if not any(top[1:] for top in tops):
            raise UnsupportedError("the server gives no top logprobs, and near ties need them")
        steps = np.concatenate([np.diff(top) for top in tops]) * 4096
        on_grid = (np.abs(steps - np.round(steps)) < 0.02).mean() > 0.5
        pairs = zip(together[-1].logprobs, alone[0].logprobs, strict=False)
        moves = any(abs(first.logprob - second.logprob) > 1e-4 for first, second in pairs)
        return 0.5 if on_grid or moves else 2e-4

    def _sends_draft_logprobs(self) -> bool:
        asked = [(range(3, 5 + n), 8, Params(draft_logprobs=1)) for n in range(2)]
        return any(output.draft_logprobs for output in self.complete(asked))

    def _identify(self, wanted: object) -> tuple[str, str]:
        listed = self.client.get("/models").get("data")
        models = [m for m in listed if isinstance(m, dict)] if isinstance(listed, list) else []
        owners = {str(m.get("id")): str(m.get("owned_by")).lower() for m in models}
        name = str(wanted or next(iter(owners), ""))
        if name not in owners or (len(owners) > 1 and not wanted):
            raise UnsupportedError(
                f"the server has the models [{self.client.quoted(', '.join(owners))}]; "
                "choose one with name=MODEL"
            )
        return name, owners[name] if owners[name] in TAKES else "openai"


class _Session(BlackBoxSession):
    def __init__(self, driver: _Driver) -> None:
        super().__init__()
        self._driver = driver

    def _complete(self, asked: Mapping[str, Asked]) -> tuple[list[Output], list[RequestStep]]:
        client = self._driver.client
        before = acceptance(client.metrics())
        outputs = self._driver.complete(list(asked.values()))
        if not any(output.drafted for output in outputs):
            # The counters are the whole server's, so one request carries them for all.
            drafted, accepted = np.maximum(np.subtract(acceptance(client.metrics()), before), 0)
            outputs[0] = replace(outputs[0], drafted=int(drafted), accepted=int(accepted))
        return outputs, []

    def effective_features(self) -> dict[str, int]:
        return {"drafts": 0}


def _vocabulary(model: str | None) -> tuple[dict[str, int], int]:
    """The token of each text that only one token has, and how many tokens there are."""
    if (tokenizer := load_tokenizer(model)) is None:
        return {}, _LEAST_VOCABULARY
    size = tokenizer.get_vocab_size()
    texts = tokenizer.decode_batch([[token] for token in range(size)], skip_special_tokens=False)
    counts = Counter(texts)
    return {text: token for token, text in enumerate(texts) if counts[text] == 1}, size
