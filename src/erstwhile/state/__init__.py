"""Agent state outside the log: key-value entries, JSON documents, notebooks and run records."""
