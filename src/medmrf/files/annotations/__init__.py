"""Masks, label maps, points and meshes, on the grid of their image."""
