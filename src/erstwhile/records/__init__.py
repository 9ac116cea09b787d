"""What all kinds of knowledge share: the registry of kinds, the unit of work, and evidence."""
