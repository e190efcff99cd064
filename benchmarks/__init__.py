"""Run `python -m` with `benchmarks`, `benchmarks.layers` or `benchmarks.gemv`, and `--help`."""
