"""Times `A @ x` beside its peers. Run `python -m benchmarks --help`."""
