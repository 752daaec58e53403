"""`mtpcheck nightly`: runs the GPU tests and a long search on each engine, and keeps a history.

Start with `night`, which runs the job. `gpu_tests` runs pytest as a check, and `machine` names the
hardware. `regressions` compares acceptance and speed with earlier nights, using `t_tests`.
"""
