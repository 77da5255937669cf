"""Talking to a model, beside another."""
