"""Measurements through the public interface. The manual's Benchmarks and Speed pages give the commands and results."""
