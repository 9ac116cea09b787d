"""Measurements through the public interface. docs/reference/benchmarks.md gives each one's command and result."""
