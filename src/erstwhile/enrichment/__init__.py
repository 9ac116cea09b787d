"""The work that follows a write, drained from a durable queue."""
