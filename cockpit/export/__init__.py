"""Exporting a run as an adapter, a merged model or GGUF."""
