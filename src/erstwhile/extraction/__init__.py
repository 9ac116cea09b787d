"""Extracting entities, claims, sentiment and intent, by rules and optionally with a language model."""
