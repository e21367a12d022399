"""Splines and displacement fields: evaluating, inverting and keeping them from folding."""
