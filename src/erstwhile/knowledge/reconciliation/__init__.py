"""Deciding whether a sentence repeats, replaces or leaves alone an earlier one."""
