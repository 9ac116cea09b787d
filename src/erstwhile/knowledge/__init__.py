"""The kinds of knowledge, consolidation and decay."""
