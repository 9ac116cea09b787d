"""The typed methods of `Memory`, in groups. Each runs an operation, here or on a server."""
