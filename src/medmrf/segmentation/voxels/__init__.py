"""The prior for structures with no stable shape."""
