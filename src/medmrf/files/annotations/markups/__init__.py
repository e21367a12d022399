"""Landmark files of other programs, each with its own origin."""
