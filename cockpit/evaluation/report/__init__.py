"""A run summed up for people who were not watching."""
