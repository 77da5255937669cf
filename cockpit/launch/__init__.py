"""Starting, resuming and forking runs."""
