"""Other programs' transforms, and the world that they work in."""
