"""Evaluating a policy and its rivals, and saying how sure a difference is."""
