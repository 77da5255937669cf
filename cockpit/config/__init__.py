"""What a job is: its schema, its file, presets and devices."""
