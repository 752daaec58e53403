"""The `batch` law: every field and every output of a persistent batch stays with its request.

The law knows no field by name. `fields` finds the per-request fields by reflection, and `classify`
learns how the engine uses each. `scenario_run` then plays a scenario, and compares the rows with
`expected_rows` after every step. `recovery` checks the order of the sampler's outputs, and
`next_step` checks engines whose requests keep their rows. Start with `law`.
"""
