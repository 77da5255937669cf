"""Whether cockpit works on this machine, and how fast, on random models and with no network."""
