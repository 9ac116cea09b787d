"""Measurements through the public interface. docs/benchmarks.md gives each one's command and result."""
