"""The driver for `batch`: runs the target's and the drafter's `InputBatch` with no model."""

from collections.abc import Mapping, Sequence
from typing import Any
from unittest import mock

import numpy as np
import paddle
from fastdeploy.engine.request import RequestType
from fastdeploy.engine.sampling_params import SamplingParams
from fastdeploy.worker.output import SamplerOutput

from mtpcheck._internal.scenarios.batch import CAPACITY, Op
from mtpcheck._internal.scenarios.capabilities import BatchCapabilities
from mtpcheck._internal.worker.engines.definitions import find
from mtpcheck._internal.worker.engines.fastdeploy.blame import (
    errors_as_unsupported,
    shortcomings_as_unsupported,
)
from mtpcheck._internal.worker.engines.fastdeploy.features import can_reorder
from mtpcheck._internal.worker.engines.fastdeploy.requests import new_request
from mtpcheck._internal.worker.engines.fastdeploy.runner import bare_runner, insert_tasks
from mtpcheck._internal.worker.engines.fastdeploy.sampler_outputs import SamplerOutputs
from mtpcheck._internal.worker.engines.protocol import (
    Array,
    BatchDriver,
    BatchLayout,
    MissingError,
    Recovered,
)
from mtpcheck._internal.worker.engines.reflection import (
    current_name,
    member,
    overwrite,
    parameters_of,
)
from mtpcheck._internal.worker.engines.request_values import Values

#: The drafter's fields that need not move with their rows, by reason. Compiled operators decide
#: how they are used, so this list comes from reading the source and not from a run.
_DRAFTER_SCRATCH = {
    "the drafter's kernels write it in each step before it is read": (
        "stop_flags",
        "draft_tokens",
        "first_token_hidden_states",
        "batch_token_num",
        "next_token_num",
    ),
    "it holds one value for all requests": (
        "token_ids_all",
        "fake_prompt_lens",
        "is_block_step",
        "last_seq_lens_this_time",
    ),
    "only the older scheduler reads it": ("batch_drop", "used_list_len"),
}


class FastDeployBatch(BatchDriver):
    """Moves rows through FastDeploy's own model runner and MTP proposer.

    FastDeploy's scheduler knows a request by its position, `request.idx`, which never changes. The
    batch's `index_to_batch_id` maps each row to the position of the request in it.
    """

    capabilities = BatchCapabilities(has_recovery=True, variants=("multimodal",))
    layout = BatchLayout(
        slot_map_field="index_to_batch_id",
        scratch_fields={
            **{f"drafter.{name}": why for why, names in _DRAFTER_SCRATCH.items() for name in names},
            "image_features_list": "each insertion makes it anew, and no request has an image",
        },
        condenses_by_swapping=True,
    )

    def __init__(self, config: Any) -> None:
        if not can_reorder():
            raise MissingError(
                "the adapter sets enable_ids_reorder, which the runner does not read"
            )
        runner = bare_runner(config, on_gpu=False)
        runner.model = runner.encoder_cache = None
        proposer = find("fastdeploy.spec_decode.mtp", "MTPProposer", "reorder_inputs")
        with mock.patch.object(proposer, current_name(proposer, "_load_model", "get_model_loader")):
            member(runner, "_init_speculative_proposer", "create_proposer")()
        self._runner, self._proposer = runner, runner.proposer
        self._reorder_rows = member(runner, "_process_reorder", "condense", "reorder_inputs")
        module = type(runner.share_inputs).__module__
        self._recover_sampled = self.recovery = find(
            module, "recover_batch_index_for_sampler_output", "sampler_output", "index_to_batch_id"
        )
        self._recover_rows = find(module, "recover_batch_index_for_output", "recover_list")
        self._outputs = SamplerOutputs(self.recovery)
        self.outputs_not_judged = self._outputs.not_judged

    @shortcomings_as_unsupported()
    def reset(self, reorder: bool, capacity: int) -> None:
        runner, proposer = self._runner, self._proposer
        runner.scheduler_config.max_num_seqs = proposer.scheduler_config.max_num_seqs = capacity
        for part in (runner, runner.model_config, proposer, proposer.model_config):
            overwrite(part, "enable_mm", self.variant == "multimodal")
        proposer.use_attn_mask_offset = self.variant == "multimodal"
        runner.model_config.freq_allocation = runner.model_config.head_dim // 4  # for 3D positions
        self._target = type(runner.share_inputs)(runner.fd_config)
        self._target.init_share_inputs()
        # The runner does the same before it makes its proposer.
        self._target["seq_lens_this_time"] = self._target["seq_lens_this_time_buffer"]
        self._drafter = type(proposer.model_inputs)(proposer.fd_config, self._target)
        self._drafter.init_share_inputs()
        self._target["caches"] = self._drafter["caches"] = None  # Insertion would make them.
        runner.share_inputs = proposer.target_model_inputs = self._target
        proposer.model_inputs = self._drafter
        runner.attn_backends[0].enable_ids_reorder = self._reorders = reorder
        self._requests: dict[str, Any] = {}
        self._rows = 0
        self._added_to_outputs: list[str] = []

    def holders(self) -> Mapping[str, object]:
        return {"": self._target, "drafter": self._drafter}

    def positions(self) -> Mapping[str, int]:
        return {name: request.idx for name, request in self._requests.items()}

    def slots(self) -> Mapping[str, int]:
        rows = {position: row for row, position in self._target.index_to_batch_id.items()}
        return {
            name: rows[position] for name, position in self.positions().items() if position in rows
        }

    def rows(self) -> int:
        return self._rows

    def enter(self, op: Op, number: int) -> None:
        request = _make_request(op, Values(number))
        request.idx = min(set(range(CAPACITY)) - set(self.positions().values()))
        if self.variant == "multimodal":
            indices = list(range(number, number + request.prefill_end_index))
            positions = np.array([[index] * 3 for index in indices])
            request.with_image = False
            request.multimodal_inputs = {
                "position_ids": positions,
                "attention_mask_offset": indices,
            }
        self._requests[op.request] = request
        self._insert([request])
        if op.phase == "decode":
            self.advance(op.request)

    def advance(self, request: str) -> None:
        length = self._requests[request].prefill_end_index
        self._write(request, seq_lens_encoder=0, seq_lens_decoder=length)

    def leave(self, op: Op) -> None:
        request = self._requests[op.request]
        if op.kind == "finish":
            self._write(op.request, seq_lens_encoder=0, seq_lens_decoder=0, stop_flags=True)
        else:
            aborts = op.kind == "abort" and hasattr(RequestType, "ABORT")
            request.task_type = RequestType.ABORT if aborts else RequestType.PREEMPTED
            self._insert([request])
        del self._requests[op.request]

    def condense(self) -> None:
        self._begin_step()
        if self._reorders:
            self._target.condense()
            self._reorder_drafter()

    def reorder(self) -> None:
        self._begin_step()
        self._reorder_rows()

    def swap(self, first: int, second: int) -> None:
        self.condense()
        self._target.swap_states(first, second)
        self._reorder_drafter()

    def recover(self, outputs: Mapping[str, Array]) -> Sequence[Recovered]:
        sampled = self._outputs.make(outputs)
        for name in self._added_to_outputs:
            setattr(sampled, name, None)
        row_order = self._target.index_to_batch_id, self._target.enable_pd_reorder
        self._recover_sampled(sampled, *row_order)
        recovered = list(self._outputs.read(sampled, outputs))
        rows = {"accept_tokens": paddle.to_tensor(outputs["tokens"])}
        recovered_rows = self._recover_rows(rows, *row_order, list(rows))
        return recovered + [Recovered(name, "tokens", recovered_rows.get(name)) for name in rows]

    def step_past(self, error: Exception) -> str | None:
        """If recovery read an attribute that `SamplerOutput` lacks, set it to None next time."""
        if not isinstance(error, AttributeError) or not isinstance(error.obj, SamplerOutput):
            return None
        if not error.name or error.name in self._added_to_outputs:
            return None
        self._added_to_outputs.append(error.name)
        return f"the other outputs were judged on a second call, with '{error.name}' set to None"

    def _reorder_drafter(self) -> None:
        """Let the drafter's rows follow the target's. In some commits it finds the map itself."""
        reorder = self._proposer.reorder_inputs
        reorder(*[self._target.index_to_batch_id][: len(parameters_of(reorder))])

    def _begin_step(self) -> None:
        """Insert an empty list of tasks, which tells the runner how many rows are in use."""
        self._insert([])
        overwrite(self._target, "enable_pd_reorder", self._reorders)

    def _insert(self, tasks: list[Any]) -> None:
        self._rows = max(self.positions().values(), default=self._rows - 1) + 1
        insert_tasks(self._runner, tasks, self._rows)

    def _write(self, request: str, **values: int) -> None:
        """Set fields of a request's row in both batches, as a kernel would."""
        row = self.slots()[request]
        for batch in (self._target, self._drafter):
            for name, value in values.items():
                batch[name][row] = value


@errors_as_unsupported("make a request")
def _make_request(op: Op, values: Values) -> Any:
    """Build a prefill task. Unless `op.plain` is set, each parameter has a distinctive value."""
    params = SamplingParams(temperature=0.0, top_p=0.0, max_tokens=values.max_tokens)
    request = new_request(op.request, values.prompt, params, end_token=1)
    request.task_type = RequestType.PREFILL
    request.output_token_ids = values.output if op.kind == "resume" else []
    request.prefill_end_index = len(values.prompt) + len(request.output_token_ids)
    request.block_tables = values.blocks
    settings: dict[str, Any] = {
        "repetition_penalty": 1.0,
        "frequency_penalty": 0.0,
        "presence_penalty": 0.0,
    }
    if not op.plain:
        settings = dict.fromkeys([*settings, "temperature", "top_p", "min_p"], values.fraction)
        settings |= dict.fromkeys(["top_k", "min_tokens", "response_max_tokens"], values.count)
        settings |= {
            "seed": values.seed,
            "temp_scaled_logprobs": True,
            "top_p_normalized_logprobs": True,
            "bad_words_token_ids": values.drafts,
            "stop_token_ids": [values.output],
            "stop_seqs_len": [len(values.output)],
            "logits_processors_args": {"logit_bias": {values.token: 1.0}},
        }
        request.enable_thinking = True
        request.reasoning_max_tokens = request.generated_modality = values.count
    vars(params).update(settings)
    return request
