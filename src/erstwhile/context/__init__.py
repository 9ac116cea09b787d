"""Assembling the context of a model call within a budget."""
