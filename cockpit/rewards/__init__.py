"""Rewards: the built-in ones, the user's functions, judges, reward models, and the scorer that calls them."""
