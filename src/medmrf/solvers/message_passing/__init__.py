"""Messages on pairwise energies: dynamic programming, TRW-S and dual decomposition into chains."""
