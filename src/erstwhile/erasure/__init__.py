"""Erasing without holding the workspace's lock for long. `deletion` says what is removed."""
