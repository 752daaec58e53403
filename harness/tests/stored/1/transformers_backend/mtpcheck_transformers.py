"""Assisted generation in transformers, as a backend of mtpcheck."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from transformers import AutoModelForCausalLM, GenerationConfig, LlamaConfig

from mtpcheck.api import Backend, Completion, Options, Request, Round, UnsupportedError


class AssistedGeneration(Backend):
    """With `--model`, it needs the assistant's folder too: `--engine-arg assistant=/path`."""

    version = transformers.__version__
    supports = ("stop_token_ids", "min_tokens", "repetition_penalty", "logit_bias")
    speculative_code = ("generation/candidate_generator.py",)

    def __init__(self, options: Options) -> None:
        if set(options.engine_args) != ({"assistant"} if options.model else set()):
            raise UnsupportedError("--model goes with --engine-arg assistant=DIR, the only setting")
        if options.model:
            folders = (options.model, options.engine_args["assistant"])
            models = [AutoModelForCausalLM.from_pretrained(f, dtype=torch.float32) for f in folders]
        else:
            models = _tiny_pair()
        self._target, self._assistant = (model.to(options.device).eval() for model in models)
        self._target.generation_config = GenerationConfig()  # no end token, and no sampling
        self.vocab_size = self._target.config.vocab_size

    def generate(self, requests: Sequence[Request], drafts: int) -> list[Completion]:
        self._assistant.generation_config = GenerationConfig(
            num_assistant_tokens=drafts,
            num_assistant_tokens_schedule="constant",
            assistant_confidence_threshold=0.0,
        )
        # Assisted generation has no batches.
        return [self._complete(request, drafts) for request in requests]

    def _complete(self, request: Request, drafts: int) -> Completion:
        prompt = torch.tensor([request.prompt], device=self._target.device)
        stops, rounds = list(request.stop_token_ids), _Rounds()
        with self._target.register_forward_pre_hook(rounds.before_pass, with_kwargs=True):
            out = self._target.generate(
                prompt,
                attention_mask=torch.ones_like(prompt),
                assistant_model=self._assistant if drafts else None,
                streamer=rounds,
                max_new_tokens=request.max_tokens,
                min_new_tokens=request.min_tokens if stops else None,
                eos_token_id=stops or None,
                pad_token_id=0,
                repetition_penalty=request.repetition_penalty,
                sequence_bias={(t,): bias for t, bias in request.logit_bias.items()} or None,
                return_dict_in_generate=True,
                output_logits=True,
            )
        tokens = out.sequences[0, len(request.prompt) :].tolist()
        logprobs = []
        if request.logprobs is not None:
            for token, logits in zip(tokens, out.logits, strict=False):
                row = logits[0].log_softmax(-1)
                top = row.topk(request.logprobs).indices.tolist()
                logprobs.append({t: row[t].item() for t in (*top, token)})
        return Completion(
            tokens=tokens,
            finish_reason="stop" if tokens[-1] in stops else "length",
            logprobs=logprobs,
            rounds=rounds.seen,
        )


class _Rounds:
    """A streamer that pairs the drafts of each pass of the target with the tokens that it gave."""

    def __init__(self) -> None:
        self.seen: list[Round] = []
        self._drafts: list[int] | None = None

    def before_pass(self, model: Any, args: Any, inputs: dict[str, Any]) -> None:
        # The target wants logits for the last token that is certain, and for each draft.
        self._drafts = inputs["input_ids"][0, -inputs["logits_to_keep"] :].tolist()[1:]

    def put(self, tokens: torch.Tensor) -> None:
        if self._drafts is not None:  # the prompt is streamed too, before any pass
            self.seen.append(Round(drafts=self._drafts, accepted=tokens.numel() - 1))

    def end(self) -> None:
        pass


def _tiny_pair() -> list[Any]:
    """A random model, and a blurred copy whose drafts are right about half the time."""
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.2,
    )
    target = AutoModelForCausalLM.from_config(config)
    assistant = copy.deepcopy(target)
    for weight in assistant.parameters():
        weight.data += 0.02 * torch.randn_like(weight)
    return [target, assistant]
