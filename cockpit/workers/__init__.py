"""Worker processes: the one entry point, the one protocol, and the owner's end of it."""
