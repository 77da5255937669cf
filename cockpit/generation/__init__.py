"""Chat, served by a child process."""
