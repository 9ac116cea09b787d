"""The folder that agents work in: its bounds, files, symbols, git state and checkpoints."""
