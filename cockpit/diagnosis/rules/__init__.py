"""One rule a file: `check(seen)` gives an alert while its fault shows."""
