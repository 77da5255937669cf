"""Running the code that users bring: importing it, its processes, its time limits and its outages."""
