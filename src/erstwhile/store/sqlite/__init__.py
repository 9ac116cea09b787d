"""The SQLite engine, and its keyword and vector search."""
