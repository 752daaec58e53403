"""What the tests, the GPU tests and the benchmarks of the engine share. Not installed."""
