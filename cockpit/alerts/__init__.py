"""Plain rules that say what is wrong with a run, and on what evidence."""
