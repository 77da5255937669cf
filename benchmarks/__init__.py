"""Measurements that take minutes and depend on the machine. `python -m benchmarks` runs them."""
