"""The app."""

import os

os.environ.setdefault("TEXTUAL_FPS", "200")  # a change waits for the next frame; nothing is drawn without one
