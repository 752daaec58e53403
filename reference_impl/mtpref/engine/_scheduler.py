"""Decides what runs in each step: first come, first served."""

from collections import deque
from collections.abc import Sequence

from mtpref._config import EngineConfig
from mtpref._outputs import RequestOutput, RequestStep
from mtpref.engine._block_manager import BlockManager
from mtpref.engine._plan import Plan, Result, Scheduled
from mtpref.engine._request import Request
from mtpref.models._config import KVGroup


class Scheduler:
    """Plans without knowing how many drafts an unread step accepted: it makes room for all."""

    def __init__(self, config: EngineConfig, groups: Sequence[KVGroup]) -> None:
        self.config = config
        self.blocks = BlockManager(config, groups)
        self.requests: dict[str, Request] = {}  # all that are unfinished
        self.waiting: deque[Request] = deque()
        self.running: list[Request] = []  # oldest first

    def add(self, request: Request) -> None:
        self.requests[request.request_id] = request
        self.waiting.append(request)

    def retire(self, request: Request) -> None:
        """Forget a request that has ended.

        An unread step may still write to its blocks. That is safe: the device runs steps in
        order, so the next owner writes after it, and it writes to no published block.
        """
        del self.requests[request.request_id]
        (self.running if request in self.running else self.waiting).remove(request)
        self.blocks.free(request)

    def schedule(self) -> Plan:
        plan = Plan()
        # Only the youngest request can be in mid-prefill, so the budget starves nobody.
        budget = self.config.max_prefill_tokens
        while len(plan.scheduled) < len(self.running):
            request = self.running[len(plan.scheduled)]
            chunk = min(request.num_to_prefill, budget)
            if self._place(plan, request, chunk, is_new=False):
                budget -= chunk
            else:
                self._preempt(plan, self.running.pop())
        # After a preemption there is no room, and the victim may have a step still unread.
        while self.waiting and budget and not plan.preempted:
            if len(self.running) == self.config.max_num_seqs:
                break
            request = self.waiting[0]
            self.blocks.attach_prefix(request)
            request.num_to_prefill = request.prefill_len - request.num_computed
            chunk = min(request.num_to_prefill, budget)
            if not self._place(plan, request, chunk, is_new=True):
                self.blocks.free(request)
                break
            budget -= chunk
            request.output.num_cached_tokens += request.num_computed
            self.running.append(self.waiting.popleft())
        return plan

    def _place(self, plan: Plan, request: Request, chunk: int, *, is_new: bool) -> bool:
        """Add a chunk of prefill to the plan, or a decode if `chunk` is 0, if blocks allow."""
        num_tokens = chunk or self.config.decode_len
        max_seq_len = request.num_computed + request.num_unread + num_tokens
        if not self.blocks.grow(request, max_seq_len + self.config.draft_lookahead):
            return False
        request.num_unread += num_tokens
        request.num_to_prefill -= chunk
        plan.scheduled[request.request_id] = Scheduled(
            request,
            num_tokens,
            max_seq_len,
            is_decode=chunk == 0,
            is_new=is_new,
            has_drafts=request.num_to_prefill == 0,
        )
        return True

    def _preempt(self, plan: Plan, request: Request) -> None:
        """Take a request's blocks. It keeps its tokens, and computes their KV again later."""
        self.blocks.free(request)
        self.waiting.appendleft(request)
        request.output.num_preemptions += 1
        plan.preempted.append(request.request_id)

    def update(
        self, plan: Plan, results: dict[str, Result]
    ) -> tuple[list[RequestStep], list[RequestOutput]]:
        """Take in a step that has been read. Return what it did, and the outputs that it ended."""
        steps: list[RequestStep] = []
        finished: list[RequestOutput] = []
        for request_id, scheduled in plan.scheduled.items():
            request = scheduled.request
            if request.output.finish_reason:  # It ended after this step was launched.
                continue
            steps.append(self._advance(scheduled, results[request_id]))
            if request.block_ids:  # It has none if it was preempted since.
                self.blocks.commit(request)
            if request.output.finish_reason:
                self.retire(request)
                finished.append(request.output)
        return steps, finished

    def _advance(self, scheduled: Scheduled, result: Result) -> RequestStep:
        request, output = scheduled.request, scheduled.request.output
        verified = request.draft_token_ids if scheduled.is_decode else []
        num_accepted = max(len(result.token_ids) - 1, 0)
        kept = request.append(result.token_ids)
        output.logprobs += result.logprobs[: len(kept)]
        output.draft_logprobs += result.draft_logprobs[: len(kept)]
        output.num_drafted += len(verified)
        output.num_accepted += num_accepted
        request.num_unread -= scheduled.num_tokens
        request.num_computed += len(kept) if scheduled.is_decode else scheduled.num_tokens
        goes_on = scheduled.has_drafts and not output.finish_reason
        request.draft_token_ids = result.draft_token_ids if goes_on else []
        return RequestStep(
            request.request_id,
            scheduled.is_decode,
            scheduled.num_tokens,
            draft_token_ids=verified,
            num_accepted=num_accepted,
            new_token_ids=kept,
            next_draft_token_ids=list(request.draft_token_ids),
            finish_reason=output.finish_reason,
        )
