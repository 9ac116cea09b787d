"""Ways in from other programs. Each module imports only what it needs, because hooks load this package."""
