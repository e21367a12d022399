"""Mending an outline by hand: pins, drags, clicks, strokes and the brush."""
