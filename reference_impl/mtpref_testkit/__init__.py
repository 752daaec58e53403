"""What the tests, the GPU tests and the benchmarks share. Not installed."""
