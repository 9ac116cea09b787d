"""Turning the log into knowledge, and letting the rest fade."""
