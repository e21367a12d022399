"""Laying the template on a data term: its pose, its control points, then every vertex."""
