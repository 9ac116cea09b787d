"""The typed methods of `Memory`, in groups."""
