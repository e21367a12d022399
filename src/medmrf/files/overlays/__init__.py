"""Pictures of results, which a run writes beside them."""
