"""What the tests and the benchmarks of mtpcheck share. Not installed."""
