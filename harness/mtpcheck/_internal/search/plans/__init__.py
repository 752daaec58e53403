"""Generates the scenarios that a run plays, from the engine's capabilities and the run's seed.

Each law has a module with two sources of scenarios: a planned list that every run plays, and a
Hypothesis strategy from which further scenarios are drawn. Start with `registry.plan_law`. `mixes`
chooses the combinations of features that the planned decoding scenarios cover.
"""
