"""Held-out scores, and how sure their differences are."""
