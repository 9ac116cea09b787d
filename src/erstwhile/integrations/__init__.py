"""Integrations with other programs. This module imports nothing, because hooks load it and must start quickly."""
