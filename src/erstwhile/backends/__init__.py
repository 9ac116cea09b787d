"""Where a memory's operations run: in this process, or on a server."""
