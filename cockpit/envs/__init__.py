"""Environments: their interface, Python and remote ones, and probing them."""
