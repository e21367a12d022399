"""The parts that max-flow, expansion, swap and FastPD are made of."""
