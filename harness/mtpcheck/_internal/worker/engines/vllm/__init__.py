"""The adapter for vLLM. It runs in the worker, under vLLM's own Python.

Start reading at `backend`, which makes a driver for each law. `decoding` and `sampling` drive a
whole engine (see `engine`). `batch` and `metadata` drive a model runner alone (see
`standalone_runner`). `host`, `platform`, `worker`, `operators` and `graphs` let vLLM's GPU code run
on a CPU.
"""
