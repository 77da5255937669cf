"""Sampling: the generator and its engines, the policies over them, and the server that offers one."""
