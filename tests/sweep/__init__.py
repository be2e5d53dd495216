"""Random problems with independent checks. `python -m benchmarks.sweep` runs many of them."""
