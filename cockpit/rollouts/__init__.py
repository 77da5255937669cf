"""Episodes: the tasks that draw them, the scheduler that plays them, and their advantages."""
