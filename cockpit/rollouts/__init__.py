"""Episodes: playing them, and their advantages."""
