"""Loading a model, rendering and masking its text, and computing its log-probabilities."""
