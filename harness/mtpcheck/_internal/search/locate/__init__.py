"""Gives a law's findings their suspects, and tells how each failure came about.

Start at `locator`. It chooses `twins` for a finding's scenario, and has a worker play them. With
`--since`, `reverting` looks for the changed function whose earlier code passes. `ranking` weighs
all that evidence, and `story` puts it into words.
"""
