"""Plans: the tool graphs that runs have in common."""
