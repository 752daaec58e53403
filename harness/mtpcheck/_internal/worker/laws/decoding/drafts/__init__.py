"""Checks the drafts that the engine proposes.

A bug here leaves the output tokens right, because the target verifies every draft. It only lowers
the acceptance rate. Start with `check`, which holds each `proposal` against the best source of
right drafts: an `oracle` with no KV cache, a `prefill` on a new engine, or the request's run alone.
"""
