"""Reading the user's files into rows, in a fixed and seeded order."""
