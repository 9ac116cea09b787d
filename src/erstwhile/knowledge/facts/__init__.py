"""Facts: claims with evidence and periods of validity."""
