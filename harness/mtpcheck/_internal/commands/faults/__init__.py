"""`mtpcheck faults`: injects known bugs into the reference engine, to see which checks catch them.

Start with `definitions`, which loads the bugs from `catalogue/`. `trial` runs the checks against
one bug, and `matrix` does so for all of them. `greedy_match` is the conventional test of
speculative decoding, with which the checks are compared.
"""
