"""Landmark costs that are linear in a dense descriptor."""
