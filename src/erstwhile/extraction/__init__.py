"""Entities, claims, sentiment and intent, found by rules and word lists with no model."""
