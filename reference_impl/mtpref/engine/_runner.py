"""Runs a planned step on the device: target, verification, rollback, drafter."""

from contextlib import nullcontext
from dataclasses import replace

import torch

from mtpref._config import EngineConfig
from mtpref.engine._batch import PersistentBatch, upload
from mtpref.engine._drafter import Drafter
from mtpref.engine._graphs import Graphs
from mtpref.engine._plan import Plan
from mtpref.engine._readback import LaunchedStep, StepTensors
from mtpref.engine._recovery import recover_batch_index
from mtpref.engine._shape import StepShape
from mtpref.engine._verifier import commit, scored_tokens, verify
from mtpref.kernels._base import load_kernels
from mtpref.kernels._torch import prefix_sums, ragged_index
from mtpref.layers._kv_cache import KVCache
from mtpref.layers._metadata import CommonAttentionMetadata, build_metadata, make_builder
from mtpref.models._model import Model
from mtpref.models._mtp import MTPModel


class ModelRunner:
    def __init__(self, model: Model, config: EngineConfig) -> None:
        self.model = model
        self.config = config
        self.kernels = load_kernels(config.kernels, config.device)
        groups = model.config.groups
        self.batch = PersistentBatch(config, model.config.vocab_size, len(groups))
        self.builders = [make_builder(group, config.block_size) for group in groups]
        self.graphs = Graphs(config)

        mtp_layers = list(model.mtp_layers)
        del mtp_layers[min(config.num_mtp_layers, config.num_speculative_tokens) :]
        self.cache = KVCache(model.config, config, self.kernels, len(mtp_layers))
        model.store_sinks(self.cache)
        self.drafter = None
        if mtp_layers:
            self.drafter = Drafter(
                MTPModel(mtp_layers, config.mask_first_embedding, config.feed_normed_state),
                make_builder(model.config.mtp_layers[0].group, config.block_size),
                self.cache,
                config.num_speculative_tokens,
            )

    @torch.inference_mode()
    def launch(self, plan: Plan) -> LaunchedStep:
        """Queue a step on the device. Nothing here waits for it."""
        on_gpu = self.batch.token_ids.is_cuda
        with torch.cuda.device(self.config.device) if on_gpu else nullcontext():
            output_order = self._update_batch(plan)
            row_order = self.batch.row_order()
            shape = StepShape.of([plan.scheduled[request_id] for request_id in row_order])
            if self.config.graphs and shape.num_decodes == shape.num_reqs:
                shape = self.graphs.pad(shape)
                self.batch.pad(shape.num_reqs, self.config.decode_len)
                tensors = self.graphs.run(self.run_step, shape)
            else:
                tensors = self.run_step(shape)
            return LaunchedStep(plan, output_order, row_order, tensors)

    def _update_batch(self, plan: Plan) -> list[str]:
        """Make the batch hold the plan's requests. Return the order of the step's outputs."""
        batch = self.batch
        for request_id in batch.row_order():
            if request_id not in plan.scheduled or plan.scheduled[request_id].is_new:
                batch.remove(request_id)
        for scheduled in plan.scheduled.values():
            if scheduled.is_new:
                batch.add(scheduled.request)
        batch.condense()
        output_order = batch.mark_order()
        if self.config.reorder:
            batch.reorder({name for name, entry in plan.scheduled.items() if entry.is_decode})
        rows = [plan.scheduled[request_id] for request_id in batch.row_order()]
        for row, scheduled in enumerate(rows):
            batch.set_blocks(row, scheduled.request.block_ids)
        upload(batch.query_lens, [scheduled.num_tokens for scheduled in rows])
        return output_order

    def common_metadata(self, shape: StepShape) -> CommonAttentionMetadata:
        """Lay the rows' tokens end to end. The block table is the first group's."""
        batch, n = self.batch, shape.num_reqs
        query_start_loc = prefix_sums(batch.query_lens[:n])
        token_rows, offsets = ragged_index(query_start_loc, shape.num_tokens)
        return CommonAttentionMetadata(
            query_start_loc=query_start_loc,
            token_rows=token_rows,
            positions=batch.num_computed[token_rows] + offsets,
            seq_lens=batch.num_computed[:n] + batch.query_lens[:n],
            block_table=batch.block_tables[:n, 0, : self._table_width(shape)],
            max_query_len=shape.max_query_len,
            max_seq_len=shape.max_seq_len,
            num_decodes=shape.num_decodes,
            decode_len=self.config.decode_len,
        )

    def _table_width(self, shape: StepShape) -> int:
        return self.config.blocks_for(shape.max_seq_len + self.config.draft_lookahead)

    def run_step(self, shape: StepShape) -> StepTensors:
        """The whole step. It depends on the batch's tensors and `shape` alone, and reads no value
        back to the host, so that it can be captured as a graph."""
        batch, n = self.batch, shape.num_reqs
        common = self.common_metadata(shape)
        metadata, drafter_common = build_metadata(
            self.builders,
            common,
            batch.block_tables[:n, :, : self._table_width(shape)],
            self.drafter.builder.group if self.drafter else None,
        )
        token_ids = batch.token_ids[common.token_rows, common.positions]
        hidden = self.model(token_ids, self.cache.context(common, metadata))
        logits = self.model.compute_logits(hidden[scored_tokens(batch, common)])
        verdict = verify(logits, batch, shape, self.kernels)
        commit(verdict, batch)

        batch_index = batch.batch_index[:n]
        sampled = recover_batch_index(
            verdict.output, batch_index, self.config.reorder, self.kernels
        )
        tensors = StepTensors(sampled, common.query_start_loc, common.positions, metadata)
        if self.drafter is None or drafter_common is None:
            return tensors
        drafts, drafter_metadata = self.drafter.propose(
            hidden, verdict, drafter_common, batch, shape
        )
        drafts = recover_batch_index(drafts, batch_index, self.config.reorder, self.kernels)
        return replace(tensors, drafts=drafts, drafter_metadata=drafter_metadata)
