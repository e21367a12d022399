"""Running jobs: resuming, cores and clusters."""
