"""Templates and motion correction, from files to files."""
