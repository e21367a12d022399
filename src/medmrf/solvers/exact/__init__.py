"""An energy as plain tables, and exact methods on them: variable and dead-end elimination."""
