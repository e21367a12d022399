"""The prior for plain landmarks in a volume."""
