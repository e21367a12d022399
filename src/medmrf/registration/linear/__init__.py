"""Rigid and affine alignment."""
