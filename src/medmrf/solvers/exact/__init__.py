"""The exact optimum of narrow graphs."""
