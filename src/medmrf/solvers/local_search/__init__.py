"""Improving a labelling by local moves."""
