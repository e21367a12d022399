"""Deformation as an MRF whose labels are displacements of control points."""
