"""Mirrors, checkpoints and the locks that guard them."""
