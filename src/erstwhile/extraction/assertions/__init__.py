"""Assertions: sentences that say how things stand for a team, such as who owns a service or what a limit is."""
