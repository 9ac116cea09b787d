"""Streams and episodes: writing, reading, forgetting, exporting and restoring them."""
