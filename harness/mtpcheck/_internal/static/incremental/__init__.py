"""Runs the rules, and reuses the cached results that an edit cannot have affected.

Start with `batches`. Each batch's result is stored with its `footprint`: the parts of the tree
that were read to compute it. `summary_diff` decides whether such a part has changed.
"""
