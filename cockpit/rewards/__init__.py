"""Reward functions: the built-in ones, and calling them and the user's alike."""
