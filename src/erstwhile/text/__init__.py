"""Pure functions over text: terms, passages, times, hashes and masking."""
