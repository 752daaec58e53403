"""`mtpcheck nightly`: runs the GPU tests and a long search on each engine, and keeps a history.

Start with `night`, which runs the job. `schedule` shares the time budget out in turns, and
`engine_night` takes one engine's turn. It begins with `self_test`, keeps what the engine has
answered in `answers`, and joins each check's searches with `attempts`. `cpu_path` plays the GPU's
scenarios again on the CPU.

`gpu_tests` runs pytest as a check, and `machine` names the hardware. `regressions` compares
acceptance and speed with earlier nights, using `t_tests`.
"""
