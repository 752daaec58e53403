"""The adapter for FastDeploy. It runs in the worker, under FastDeploy's own interpreter.

Start at `backend`, which has a driver for each law: `batch`, `metadata`, `decoding` and `sampling`.
`host` imports FastDeploy, and on a CPU replaces its compiled operators with the NumPy functions in
`operators`. `config`, `runner` and `engine` then build FastDeploy's config, its model runner, and
the scheduler and token processor around that runner.
"""
