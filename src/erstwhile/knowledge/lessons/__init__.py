"""Task memory: lessons, the three algorithms that make and find them, and their copies elsewhere."""
