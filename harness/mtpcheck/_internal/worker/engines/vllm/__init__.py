"""The adapter for vLLM. It runs in the worker, under vLLM's own Python.

Start reading at `backend`, which makes a driver for each law. `decoding` and `sampling` drive a
whole engine (see `engine` and `session`). `batch` and `metadata` drive a model runner alone (see
`standalone_runner`). `models` chooses the target and the drafter, and `tiny` makes them for any
architecture. `host`, `platform`, `worker`, `operators`, `special_layers` and `graphs` let vLLM's
GPU code run on a CPU.
"""
