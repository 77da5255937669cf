"""Using a model outside a run: chat, eval, collect, predict and rescore."""
