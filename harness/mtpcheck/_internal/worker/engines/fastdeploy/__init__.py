"""The adapter for FastDeploy. It runs in the worker, under FastDeploy's own interpreter.

Start at `backend`, which has a driver for each law: `batch`, `metadata`, `decoding` and `sampling`.
`host` imports FastDeploy, and on a CPU has `operators` interpret its compiled operators.
`config` chooses arguments, and `launcher` has FastDeploy make its configs from them.
`runner` and `engine` then build its model runner, and the scheduler and token processor around it.
"""
