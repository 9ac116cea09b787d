"""Models: embedders, local or behind an endpoint."""
