"""Erstwhile beside mem0, LangGraph's SqliteStore and Chroma."""
