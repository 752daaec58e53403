"""Refuses a prompt that is too long for the model, so that it is not taken for an engine's bug."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mtpcheck._internal.compare.generation import Tokens
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.engines import Engine

#: The positions of the reference's built-in model, and of a tiny model that an adapter makes.
_BUILT_IN_POSITIONS, _TINY_POSITIONS = 512, 1024
#: The adapters of vLLM and FastDeploy ask for up to this many more positions, for drafts.
_ROOM_FOR_DRAFTS = 96


def check_lengths(prompts: Sequence[Tokens], max_tokens: int, engine: Engine) -> None:
    positions = _positions_of(engine)
    if positions is None:
        return
    longest = positions - _room_for_drafts(engine) - max_tokens
    for number, prompt in enumerate(prompts, 1):
        if len(prompt) > longest:
            raise UsageError(
                f"prompt {number} has {len(prompt):,} tokens, and with {max_tokens} new ones, at "
                f"most {max(longest, 0):,} fit into the {positions:,} positions of "
                f"{engine.spec.name}'s model. Shorten it, or lower --max-tokens."
            )


def longest_request(engine: Engine) -> int | None:
    """Return the most tokens of prompt and output together, or None if that is not known."""
    positions = _positions_of(engine)
    return None if positions is None else positions - _room_for_drafts(engine)


def _room_for_drafts(engine: Engine) -> int:
    return 0 if engine.url else 1 if engine.is_reference else _ROOM_FOR_DRAFTS


def _positions_of(engine: Engine) -> int | None:
    """Return the model's longest sequence, or None if that is not known."""
    if isinstance(chosen := engine.choice.args.get("max_model_len"), int) and chosen > 0:
        return chosen
    if (checkpoint := engine.checkpoint) is None:
        if engine.tiny:
            return _TINY_POSITIONS
        return _BUILT_IN_POSITIONS if engine.is_reference else None
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        config = json.loads(Path(checkpoint, "config.json").read_bytes())
        config = config.get("text_config", config)
        positions = int(config["max_position_embeddings"])
        rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
        unscaled = rope.get("original_max_position_embeddings", positions)
        return max(positions, int(unscaled * rope.get("factor", 1)))
    return None
