"""Methods that combine the others, and the presolve that they share."""
