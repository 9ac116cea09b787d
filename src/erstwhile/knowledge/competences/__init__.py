"""Competences: the tool sequences that work for a kind of goal."""
