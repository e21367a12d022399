"""Raising the dual bound of an energy that is written out as tables."""
