"""OpenAI's chat API, from both ends."""
