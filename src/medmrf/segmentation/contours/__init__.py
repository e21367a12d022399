"""The 2D part model: landmarks on curves, joined by springs."""
