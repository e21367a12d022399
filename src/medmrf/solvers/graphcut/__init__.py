"""Max-flow, and the methods that move by it: expansion, swap and FastPD."""
