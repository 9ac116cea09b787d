"""The folder that agents work in: its permissions, files, symbols, git state and checkpoints."""
