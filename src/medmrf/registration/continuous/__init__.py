"""Continuous refinement of a deformation by gradient descent."""
