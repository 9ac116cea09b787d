"""Tool traces of an agent's runs: parsing them, finding their errors and suggesting the next call."""
