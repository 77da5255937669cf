"""Environments behind a URL."""
