"""Using a model outside a run: scoring it, serving it, and answering a file."""
