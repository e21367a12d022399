"""Choosing, from the training cases, how images are shown to the appearance."""
