"""Carrying files through a chain of transforms."""
