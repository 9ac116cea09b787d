"""What an agent's own runs teach: traces, the errors in them, and what to do next."""
